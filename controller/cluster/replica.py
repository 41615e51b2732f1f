"""What a replica calls itself where it holds something: the Lease, a claim, or a share of a limit."""

import secrets
import socket


def new_replica_name() -> str:
    """A container that is restarted keeps its host name, but not what it held."""
    return f"{socket.gethostname()}_{secrets.token_hex(4)}"
