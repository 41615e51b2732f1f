"""Counts a statement's result against the memory budget while a driver receives it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from controller.api.budget import ANSWERS, NoRoom
from controller.api.limits import KIB
from controller.connections.sql.errors import DatabaseError, Fault

STEP_BYTES = 64 * KIB
# A row is held by the driver, as Python values and as JSON.
_GROWTH = 8


@dataclass(slots=True)
class _Statement:
    patience: float
    can_be_dropped: bool
    counted: int = 0


_statement: ContextVar[_Statement | None] = ContextVar("statement", default=None)


@contextmanager
def metered(seconds_left: float, can_be_dropped: bool) -> Iterator[None]:
    """The server's time runs on, so the result waits for room for only a part of it, and is then dropped.

    A statement that commits by itself would be left in doubt by that, so its result is read regardless.
    """
    token = _statement.set(_Statement(seconds_left / 4, can_be_dropped))
    try:
        yield
    finally:
        _statement.reset(token)


async def received(size: int) -> None:
    """This many bytes of the result have come. Raises DatabaseError, after which the connection is spoilt."""
    statement, hold = _statement.get(), ANSWERS.current
    if statement is None or hold is None or size < statement.counted + STEP_BYTES:
        return
    statement.counted = size
    # A step keeps one result at a time, so its largest stands for all.
    claim = max(size * _GROWTH, hold.sizes.get("rows", 0))
    loop = asyncio.get_running_loop()
    began = loop.time()
    try:
        await hold.take(claim, "rows", max(0, statement.patience))
    except NoRoom as error:
        if statement.can_be_dropped:
            raise DatabaseError(Fault.LOST, f"the result was not read: {error}") from None
        hold.count(claim, "rows")
    statement.patience -= loop.time() - began
