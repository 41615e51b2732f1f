"""What long-running tasks need: to end for certain, to wait with a limit, and to outlive a failure."""

import asyncio
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from controller.api.problems import BackendError, Stale, Waiting

log = logging.getLogger(__name__)

CLEAN_UP_SECONDS = 10.0


async def cancel_and_wait(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel these and wait for them. A library can swallow a cancellation, so it is repeated."""
    for task in tasks:
        if not task.cancelling():
            task.cancel()
    ended = asyncio.gather(*tasks, return_exceptions=True)
    while not (await asyncio.wait([ended], timeout=CLEAN_UP_SECONDS))[0]:
        for task in tasks:
            if task.cancel():
                log.warning("Cancelling %s again, as it has not stopped", task.get_name())


async def run_together(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Until one fails or this is cancelled. None of them outlasts it."""
    try:
        await asyncio.gather(*tasks)
    finally:
        await cancel_and_wait(tasks)


async def set_within(event: asyncio.Event, seconds: float | None) -> None:
    """Wait for it, but no longer than this."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


@contextmanager
def surviving(what: str, owner: object = None) -> Iterator[None]:
    """For one piece of a loop's work. What is wrong with one tenant's object must not end the loop."""
    extra = {"owner": str(owner)} if owner else None
    try:
        yield
    except Stale:
        pass
    except (BackendError, Waiting) as error:
        log.info("%s has to wait: %s", what, error, extra=extra)
    except Exception:
        log.exception("%s crashed", what, extra=extra)
