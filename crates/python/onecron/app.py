"""A program's functions, and starting and stopping one replica of it."""

import asyncio
import atexit
import os
import signal
import time
from collections.abc import Callable, Mapping
from typing import Any, Self, Unpack

from onecron import _native
from onecron._calls import Seconds, period, wait, wait_async
from onecron._replica import Replica
from onecron.client import DEFAULT_CLIENT, Client
from onecron.errors import Forbidden
from onecron.function import Function, P, R
from onecron.options import Options


class App:
    """Every replica of a service makes the same app, and exactly one of them runs each firing.

    The cluster knows its function `report` as the job `app:NAME/report`.
    """

    def __init__(
        self,
        name: str,
        *,
        client: Client = DEFAULT_CLIENT,
        max_running: int = 32,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self.client = name, client
        self._max_running, self._tags = max_running, dict(tags or {})
        self._functions: dict[str, Function[..., Any]] = {}
        self._started: Replica | None = None

    def scheduled(
        self,
        schedule: str,
        *,
        name: str | None = None,
        timezone: str | None = None,
        grace: Seconds = 5,
        **options: Unpack[Options],
    ) -> Callable[[Callable[P, R]], Function[P, R]]:
        """Runs a function on a schedule. It takes a Run or nothing, and an exception is a failed run.

        A coroutine that is told to stop is cancelled after `grace`. A thread keeps its lock until it returns.
        """
        if not isinstance(schedule, str):
            raise TypeError('the decorator needs a schedule, as in @app.scheduled("@daily")')

        def register(code: Callable[P, R]) -> Function[P, R]:
            own_name = name or code.__name__
            if self._replica is not None:
                raise RuntimeError(f"{own_name} would never run: define all functions before the app starts")
            if own_name in self._functions:
                raise ValueError(f"{self.name} has two functions named {own_name}; give one of them a name=")
            function = Function(
                code,
                self.client,
                self.name,
                name=own_name,
                schedule=schedule,
                timezone=timezone,
                grace=grace,
                options=options,
            )
            self._functions[own_name] = function
            return function

        return register

    def task(
        self, *, name: str | None = None, grace: Seconds = 5, **options: Unpack[Options]
    ) -> Callable[[Callable[P, R]], Function[P, R]]:
        """Runs a function for each task that is booked with its `delay` or `book`, by default side by side."""
        options.setdefault("overlap", "allow")
        return self.scheduled("@manual", name=name, grace=grace, **options)

    @property
    def _replica(self) -> Replica | None:
        """The child of a fork is no replica until it starts the app itself."""
        if self._started is not None and self._started.process == os.getpid():
            return self._started
        return None

    @property
    def trouble(self) -> str | None:
        """Why this process can take no firings now, or None if it can. It suits a readiness probe."""
        return self._replica.program.trouble() if self._replica else "it is not running"

    def start(self) -> None:
        """Registers the functions, and takes firings in the background until `stop` or the interpreter's exit."""
        self._become_replica(wait(self._register()), None)

    async def start_async(self) -> None:
        """The same, with coroutines run on this event loop."""
        self._become_replica(await wait_async(self._register()), asyncio.get_running_loop())

    def stop(self, grace: Seconds = 20) -> None:
        """Takes no new firings, gives the runs that are going `grace` to end, and then tells them to stop."""
        if stopping := self._leave(grace):
            wait(stopping)

    async def stop_async(self, grace: Seconds = 20) -> None:
        if stopping := self._leave(grace):
            await wait_async(stopping)

    def run(self) -> None:
        """Takes firings until SIGTERM or Ctrl-C. Raises Forbidden if the cluster comes to refuse the app."""
        signals: list[int] = []
        process = os.getpid()

        def note(received: int, _: object) -> None:
            signals.append(received)
            # A child that a function has forked must still end when it is told to.
            if os.getpid() != process:
                signal.signal(received, before[signal.Signals(received)])
                signal.raise_signal(received)

        before = {number: signal.signal(number, note) for number in (signal.SIGTERM, signal.SIGINT)}
        try:
            self.start()
            while not signals and (replica := self._replica):
                if replica.failure:
                    raise Forbidden(replica.failure)
                time.sleep(0.1)
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
            self.stop()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        await self.start_async()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop_async()

    def _register(self) -> _native.Pending[_native.Program]:
        if self._replica is not None:
            raise RuntimeError(f"{self.name} has been started in this process; start it once")
        jobs = [self._functions[name]._spec for name in sorted(self._functions)]
        return self.client._connected().start((self.name, self._max_running, self._tags, jobs))

    def _become_replica(self, program: _native.Program, loop: asyncio.AbstractEventLoop | None) -> None:
        self._started = Replica(self.name, program, self._functions, loop)
        atexit.register(self.stop)

    def _leave(self, grace: Seconds) -> _native.Pending[object] | None:
        replica, self._started = self._replica, None
        atexit.unregister(self.stop)
        return replica.program.stop(period(grace)) if replica else None
