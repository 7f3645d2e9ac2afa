"""A started app: it takes the native client's runs, and calls their functions."""

import asyncio
import contextlib
import inspect
import logging
import os
import threading
import time
import traceback
from collections.abc import Awaitable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from onecron import _native
from onecron._calls import wait
from onecron._threads import Threads
from onecron.function import Function
from onecron.run import Run

log = logging.getLogger("onecron")


@dataclass
class Going:
    granted: _native.Run
    run: Run
    function: Function[..., Any]
    task: "asyncio.Task[None] | None" = None


class Replica:
    """A plain function gets a thread. So does a coroutine, unless the app was started on an event loop."""

    def __init__(
        self,
        name: str,
        program: _native.Program,
        functions: Mapping[str, Function[..., Any]],
        loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self.program, self.process = program, os.getpid()
        self.failure: str | None = None
        self._name, self._functions, self._loop = name, functions, loop
        self._going: dict[int, Going] = {}
        self._threads = Threads()
        threading.Thread(target=self._follow, name="onecron", daemon=True).start()

    def _follow(self) -> None:
        while True:
            try:
                events = wait(self.program.events())
            except OSError as error:
                # The process may be out of descriptors for a moment. Runs that nobody took would keep their locks.
                log.error("the jobs of %s are held up: %s", self._name, error)
                time.sleep(1)
                continue
            for granted in events["started"]:
                self._start(Going(granted, Run._of(granted), self._functions[granted.handler]))
            for token in events["stopped"] + events["cancelled"]:
                self._stop(token, is_grace_over=token in events["cancelled"])
            for self.failure in events["failures"]:
                log.error("the jobs of %s have stopped: %s", self._name, self.failure)
            if events["has_ended"]:
                return

    def _start(self, going: Going) -> None:
        self._going[going.run.token] = going
        try:
            if going.function._is_async and self._loop is not None:
                self._loop.call_soon_threadsafe(self._make_task, going)
            else:
                self._threads.call(going.run.job, lambda: self._call(going))
        except RuntimeError as error:
            self._finish(going, f"it could not be started: {error}")

    def _stop(self, token: int, is_grace_over: bool) -> None:
        going = self._going.get(token)
        if going is None:
            return
        going.run.tell_to_stop()
        if is_grace_over and going.task is not None:
            # Its loop may have been closed.
            with contextlib.suppress(RuntimeError):
                going.task.get_loop().call_soon_threadsafe(going.task.cancel)

    def _call(self, going: Going) -> None:
        with self._reporting(going):
            result = self._begin(going)
            # A plain decorator may have hidden that the function is a coroutine.
            if inspect.isawaitable(result) and self._loop is not None:
                asyncio.run_coroutine_threadsafe(self._await(going, result), self._loop).result()
            elif inspect.isawaitable(result):
                asyncio.run(self._await(going, result))

    def _make_task(self, going: Going) -> None:
        going.task = asyncio.create_task(self._call_async(going))

    async def _call_async(self, going: Going) -> None:
        with self._reporting(going):
            await self._begin(going)

    @staticmethod
    async def _await(going: Going, work: Awaitable[object]) -> None:
        going.task = asyncio.current_task()
        await work

    @staticmethod
    def _begin(going: Going) -> Any:  # noqa: ANN401
        # The interpreter may have been busy for so long that the lock is no longer ours.
        if going.run.stopping:
            raise InterruptedError("it was told to stop before it had started")
        return going.function._call_for(going.run)

    @contextlib.contextmanager
    def _reporting(self, going: Going) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            going.granted.print(traceback.format_exc())
            self._finish(going, traceback.format_exception_only(error)[-1].strip())
            if not going.run.stopping:
                log.exception("%s has failed", going.run.job)
        else:
            self._finish(going, None)

    def _finish(self, going: Going, error: str | None) -> None:
        self._going.pop(going.run.token, None)
        going.granted.finish(error)
