"""A function that is a job, with its delayed tasks and further schedules."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta
from typing import Generic, ParamSpec, TypedDict, TypeVar, Unpack

from onecron._calls import EPOCH, Seconds, period, wait, wait_async
from onecron._native import Pending
from onecron.client import Client
from onecron.options import as_text
from onecron.run import Run

P = ParamSpec("P")
R = TypeVar("R")


class TaskFields(TypedDict, total=False):
    key: str | None
    at: datetime | None
    after: Seconds | None
    params: Mapping[str, str]


@dataclass(frozen=True)
class Task:
    """One run of a function, to be booked. It is due `at` a time, `after` a while, or else at once."""

    payload: str | None = None
    _: KW_ONLY
    key: str | None = None
    """The function runs once for each key."""
    at: datetime | None = None
    after: Seconds | None = None
    params: Mapping[str, str] = field(default_factory=dict)

    def _fields(self) -> tuple[int | None, timedelta | None, str | None, str | None, dict[str, str]]:
        if self.at is not None and self.at.utcoffset() is None:
            raise ValueError(f"{self.at} has no time zone; give it one, as with tzinfo=datetime.UTC")
        micros = None if self.at is None else (self.at - EPOCH) // timedelta(microseconds=1)
        delay = None if self.after is None else period(self.after)
        return micros, delay, self.key, self.payload, dict(self.params)


def _takes_run(code: Callable[..., object], name: str) -> bool:
    """A parameter with a default keeps it, unless it is named `run`: a Run must never pass for `dry_run=True`."""
    if inspect.isgeneratorfunction(code) or inspect.isasyncgenfunction(code):
        raise TypeError(f"{name} is a generator, whose body would never run; make it a plain function")

    signature = inspect.signature(code)
    first = next(iter(signature.parameters.values()), None)
    is_positional = first is not None and first.kind not in (first.KEYWORD_ONLY, first.VAR_KEYWORD)
    takes_run = first is not None and is_positional and (first.default is first.empty or first.name == "run")
    try:
        signature.bind(*([None] if takes_run else []))
    except TypeError as error:
        raise TypeError(f"{name} must take a Run or nothing: {error}") from None
    return takes_run


class Function(Generic[P, R]):
    """What `App.scheduled` and `App.task` return. Calling it calls the function, with no cluster.

    Each method that asks the cluster has a twin for asyncio, whose name ends in `_async`.
    """

    def __init__(
        self,
        code: Callable[P, R],
        client: Client,
        program: str,
        *,
        name: str,
        schedule: str,
        timezone: str | None,
        grace: Seconds,
        options: Mapping[str, object],
    ) -> None:
        functools.update_wrapper(self, code)
        self.name, self.job = name, f"app:{program}/{name}"
        self._code, self._client, self._program, self._options = code, client, program, options
        self._spec = (name, schedule, as_text(options), timezone or "", period(grace))
        self._timezone, self._takes_run = timezone, _takes_run(code, name)
        self._is_async = inspect.iscoroutinefunction(code)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._code(*args, **kwargs)

    def _call_for(self, run: Run) -> object:
        code: Callable[..., object] = self._code
        return code(run) if self._takes_run else code()

    def delay(self, payload: str | None = None, **fields: Unpack[TaskFields]) -> bool:
        """Books one Task. Returns False if its key was used before."""
        return self.book([Task(payload, **fields)]) == 1

    async def delay_async(self, payload: str | None = None, **fields: Unpack[TaskFields]) -> bool:
        return await self.book_async([Task(payload, **fields)]) == 1

    def book(self, tasks: Iterable[Task]) -> int:
        """Books up to 10,000 tasks, all or none. Returns how many are new."""
        return wait(self._book(tasks))

    async def book_async(self, tasks: Iterable[Task]) -> int:
        return await wait_async(self._book(tasks))

    def _book(self, tasks: Iterable[Task]) -> Pending[int]:
        return self._client._connected().book(self.job, [task._fields() for task in tasks])

    def cancel(self, key: str) -> bool:
        """Drops the task with a key, or stops it if it is going. Returns whether there was one."""
        return wait(self._client._connected().cancel(self.job, key))

    async def cancel_async(self, key: str) -> bool:
        return await wait_async(self._client._connected().cancel(self.job, key))

    def result(self, key: str, timeout: Seconds = 0) -> str | None:
        """Waits for a task's outcome, such as "succeeded" or "failed". None if it has not ended in time."""
        return wait(self._client._connected().result(self.job, key, period(timeout)))

    async def result_async(self, key: str, timeout: Seconds = 0) -> str | None:
        return await wait_async(self._client._connected().result(self.job, key, period(timeout)))

    def schedule(
        self, name: str, schedule: str, *, timezone: str | None = None, params: Mapping[str, str] | None = None
    ) -> None:
        """Creates or replaces a job that runs this function, with the options that it has now."""
        wait(self._put(name, schedule, timezone, params))

    async def schedule_async(
        self, name: str, schedule: str, *, timezone: str | None = None, params: Mapping[str, str] | None = None
    ) -> None:
        await wait_async(self._put(name, schedule, timezone, params))

    def _put(self, name: str, schedule: str, zone: str | None, params: Mapping[str, str] | None) -> Pending[object]:
        own = {key: value for key, value in self._options.items() if key not in ("params", "after", "when")}
        declared = self._options.get("params", "")
        pairs = (",".join(declared) if isinstance(declared, list | tuple) else str(declared)).split(",")
        defaults = dict(pair.split("=", 1) for pair in pairs if "=" in pair)
        job, zone = f"app:{self._program}/{name}", zone or self._timezone
        return self._client._connected().put_job(
            job, self.name, schedule, zone, as_text(own), defaults | dict(params or {})
        )

    def unschedule(self, name: str) -> bool:
        """Removes a job that `schedule` has made. Returns whether there was one."""
        return wait(self._client._connected().delete_job(f"app:{self._program}/{name}"))

    async def unschedule_async(self, name: str) -> bool:
        return await wait_async(self._client._connected().delete_job(f"app:{self._program}/{name}"))
