"""Which namespace the running task works for, so that what the process shares is shared out in turns."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_namespace = ContextVar("namespace", default="")


@contextmanager
def working_for(namespace: str) -> Iterator[None]:
    """Tasks that are started inside work for it too."""
    token = _namespace.set(namespace)
    try:
        yield
    finally:
        _namespace.reset(token)


def current_namespace() -> str:
    """Empty for the process's own work."""
    return _namespace.get()
