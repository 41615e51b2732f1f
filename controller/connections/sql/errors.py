"""Every driver's errors, sorted by what the caller can conclude from them."""

from enum import Enum, auto

from controller.api.limits import MAX_RESPONSE_BYTES, MIB

MAX_ROWS = 100_000
CERTIFICATE_ADVICE = "; put the server's CA in the Connection's tls.ca, and use the name in its certificate"


class Fault(Enum):
    # The connection ended with no word on the statement in flight.
    LOST = auto()
    OVERSIZED = auto()
    # The server is fine with the statement, but cannot run it now.
    BUSY = auto()
    NO_DATABASE = auto()
    # The server ran the statement and turned it down.
    DENIED = auto()
    DUPLICATE = auto()
    NO_TABLE = auto()
    NO_OBJECT = auto()
    MALFORMED = auto()
    NOT_IN_TRANSACTION = auto()  # it would have run outside one
    REJECTED = auto()


class Trace(Enum):
    """What the server left of work that failed."""

    NONE = auto()
    UNCONFIRMED = auto()  # it may have tables that cannot roll back, and did not say
    SOME = auto()


class DatabaseError(Exception):
    """One line that holds neither the statement nor its parameters, though it may quote a part of them."""

    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message.strip())
        self.fault = fault
        self.may_have_committed = False
        self.trace = Trace.NONE

    @property
    def is_unanswered(self) -> bool:
        return self.fault in (Fault.LOST, Fault.OVERSIZED)

    @property
    def may_pass(self) -> bool:
        return self.fault in (Fault.LOST, Fault.BUSY, Fault.NO_DATABASE)


def oversized() -> DatabaseError:
    return DatabaseError(
        Fault.OVERSIZED,
        f"the result is larger than {MAX_RESPONSE_BYTES // MIB} MiB or {MAX_ROWS:,} rows; select less",
    )


NEEDS_NO_TRANSACTION = (
    "Put it in a step of its own with `transaction: false`, which runs it at most once, with no ledger"
)
