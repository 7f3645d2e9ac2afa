"""Waiting for the native client, and the times that it is given."""

import asyncio
import select
from datetime import UTC, datetime, timedelta
from typing import TypeAlias, TypeVar

from onecron._native import Pending

T = TypeVar("T")

Seconds: TypeAlias = float | timedelta
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def period(seconds: Seconds) -> timedelta:
    return seconds if isinstance(seconds, timedelta) else timedelta(seconds=seconds)


def wait(pending: Pending[T]) -> T:
    """Blocks this thread. An exception from a signal handler cancels the call."""
    try:
        # Unlike a read, this lets other greenlets run under gevent.
        poll = select.poll()
        poll.register(pending.fileno(), select.POLLIN)
        poll.poll()
        return pending.result()
    finally:
        pending.cancel()


async def wait_async(pending: Pending[T]) -> T:
    """Cancelling the task cancels the call."""
    loop, ready, pipe = asyncio.get_running_loop(), asyncio.Event(), pending.fileno()
    loop.add_reader(pipe, ready.set)
    try:
        await ready.wait()
        return pending.result()
    finally:
        loop.remove_reader(pipe)
        pending.cancel()
