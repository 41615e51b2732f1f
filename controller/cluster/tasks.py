"""Ending tasks for certain, and waits that have a limit."""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress
from typing import Any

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


async def set_within(event: asyncio.Event, seconds: float) -> None:
    """Wait for it, but no longer than this."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
