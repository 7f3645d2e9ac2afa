"""What a function is told about its run."""

import threading
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Self

from onecron import _native
from onecron._calls import EPOCH, Seconds, period


@dataclass
class Run:
    """A unit test can make one, call the function with it, and look at `output` and `items`."""

    job: str = "app:test/test"
    scheduled: datetime = EPOCH
    """The firing's instant in UTC, which is the same for every attempt at it."""
    token: int = 1
    """The fencing token. Pass it to what the function writes to."""
    attempt: int = 1
    shard: tuple[int, int] | None = None
    """With `shards=N`: this one's index, and N."""
    item: str | None = None
    """With `each=True`: the item, or None in the run that lists them."""
    key: str | None = None
    payload: str | None = None
    params: dict[str, str] = field(default_factory=dict)

    output: str = field(default="", repr=False)
    """Only in a unit test: what it has printed."""
    items: list[str] = field(default_factory=list, repr=False)
    """Only in a unit test: what it has dispatched."""
    _granted: _native.Run | None = field(default=None, repr=False)
    _stop: threading.Event = field(default_factory=threading.Event, repr=False)

    @classmethod
    def _of(cls, granted: _native.Run) -> Self:
        facts = granted.facts()
        return cls(
            job=facts["job"],
            scheduled=EPOCH + timedelta(microseconds=facts["scheduled_micros"]),
            token=facts["token"],
            attempt=facts["attempt"],
            shard=facts["shard"],
            item=facts["item"],
            key=facts["key"],
            payload=facts["payload"],
            params=facts["params"],
            _granted=granted,
        )

    @property
    def stopping(self) -> bool:
        """Whether the run is told to stop: on a timeout, a kill, the end of its app or the loss of its lock."""
        return self._stop.is_set() or (self._granted is not None and self._granted.is_stopping())

    def tell_to_stop(self) -> None:
        """Makes `stopping` true. The app does this, and so may a test."""
        self._stop.set()

    def sleep(self, seconds: Seconds) -> bool:
        """Sleeps, and returns False early if the run is told to stop."""
        return not self._stop.wait(period(seconds).total_seconds())

    def print(self, *values: object) -> None:
        """Adds a line to what `onecron logs` shows."""
        line = " ".join(map(str, values)) + "\n"
        if self._granted is None:
            self.output += line
        else:
            self._granted.print(line)

    def dispatch(self, item: str) -> None:
        """In the run that lists the items of a function with `each=True`, adds one."""
        if self._granted is None:
            self.items.append(item)
        else:
            self._granted.dispatch(item)
