"""A client of one cluster, and its locks."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from onecron import _native
from onecron._calls import Seconds, period, wait, wait_async
from onecron.errors import LockLost, NotGranted, TooSoon, Unavailable

# After this long the release goes on in the background, and at worst the lease ends.
RELEASE_TIME = timedelta(seconds=10)


@dataclass(frozen=True)
class Holder:
    """Whoever holds a lock."""

    client: str
    label: str | None
    token: int


class Client:
    """Connects on first use, and again in the child of a fork.

    Without arguments it reads ONECRON_ADDR and ONECRON_TOKEN. `lease` is how long its locks outlive the process.
    """

    def __init__(
        self, addresses: str | Sequence[str] | None = None, token: str | None = None, *, lease: Seconds = 10
    ) -> None:
        if (addresses is None) != (token is None):
            raise TypeError("give both the addresses and the token, or neither to read the environment")
        if isinstance(addresses, str):
            addresses = addresses.split(",")
        self._given = None if addresses is None or token is None else (list(addresses), token)
        self._lease = period(lease)
        self._by_process: dict[int, _native.Client] = {}

    def _connected(self) -> _native.Client:
        process = os.getpid()
        if process not in self._by_process:
            self._by_process.setdefault(process, _native.Client(self._given, self._lease))
        return self._by_process[process]

    def lock(
        self,
        name: str,
        *,
        wait: Seconds = 0,
        min_interval: Seconds | None = None,
        slots: int = 1,
        label: str | None = None,
    ) -> "Lock":
        """For `with` or `async with`, which raise NotGranted if the lock cannot be had within `wait`."""
        interval = None if min_interval is None else period(min_interval)
        return Lock(self, name, period(wait), interval, slots, label)

    def holder(self, name: str) -> Holder | None:
        """Who holds a lock now. So followers find their leader."""
        found = wait(self._connected().holder(name))
        return Holder(*found) if found else None

    async def holder_async(self, name: str) -> Holder | None:
        found = await wait_async(self._connected().holder(name))
        return Holder(*found) if found else None

    def fence(self, name: str, token: int) -> bool:
        """Whether a fencing token holds a lock or a job now."""
        return wait(self._connected().fence(name, token))

    async def fence_async(self, name: str, token: int) -> bool:
        return await wait_async(self._connected().fence(name, token))


@dataclass
class Lock:
    """One use of a lock. Its lease is renewed for as long as the block lasts."""

    _client: Client
    name: str
    _wait: timedelta
    _min_interval: timedelta | None
    _slots: int
    _label: str | None
    _guard: _native.Guard | None = None
    _process: int = 0

    @property
    def token(self) -> int:
        """The fencing token. Pass it to what the lock protects."""
        if self._guard is None:
            raise RuntimeError(f"the lock {self.name} has not been taken; use it in a `with`")
        return self._guard.token

    @property
    def lost(self) -> bool:
        """Long work should look at this now and then, and stop once it is true."""
        return self._guard is None or self._guard.is_lost()

    def __enter__(self) -> Self:
        return self._take(*wait(self._ask()))

    async def __aenter__(self) -> Self:
        return self._take(*await wait_async(self._ask()))

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        was_lost, releasing = self._release()
        if releasing:
            with contextlib.suppress(Unavailable):
                wait(releasing)
        self._report(was_lost, raised)

    async def __aexit__(self, raised: type[BaseException] | None, *_: object) -> None:
        was_lost, releasing = self._release()
        if releasing:
            with contextlib.suppress(Unavailable):
                await wait_async(releasing)
        self._report(was_lost, raised)

    def _ask(self) -> _native.Pending[tuple[_native.Guard | None, bool]]:
        if self._guard is not None:
            raise RuntimeError(f"this use of the lock {self.name} has begun; call lock() for each `with`")
        return self._client._connected().lock(self.name, self._wait, self._min_interval, self._slots, self._label)

    def _take(self, guard: _native.Guard | None, is_too_soon: bool) -> Self:
        if is_too_soon:
            raise TooSoon(f"the lock {self.name} was granted less than the minimum interval ago")
        if guard is None:
            raise NotGranted(f"the lock {self.name} is held")
        self._guard, self._process = guard, os.getpid()
        return self

    def _release(self) -> tuple[bool, _native.Pending[object] | None]:
        # The child of a fork leaves the lock to its parent.
        if self._guard is None or self._process != os.getpid():
            return False, None
        return self._guard.is_lost(), self._guard.release(RELEASE_TIME)

    def _report(self, was_lost: bool, raised: type[BaseException] | None) -> None:
        if was_lost and raised is None:
            raise LockLost(f"the lock {self.name} was lost before its block ended")


DEFAULT_CLIENT = Client()
lock = DEFAULT_CLIENT.lock
