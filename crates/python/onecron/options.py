"""A job's options as keyword arguments. Each is that of the cron file, with _ for -."""

import shlex
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Literal, TypedDict

from onecron._calls import Seconds, period


class Options(TypedDict, total=False):
    """A time is a number of seconds, a timedelta, or a text such as "10m"."""

    overlap: Literal["skip", "queue", "replace", "allow"]
    missed: Literal["latest", "all", "skip"]
    on_lost: Literal["skip", "retry"]
    retries: int
    backoff: Seconds | str
    timeout: Seconds | str
    deadline: Seconds | str
    jitter: Seconds | str
    min_interval: Seconds | str
    warn_after: Seconds | str
    expect_by: str
    shards: int
    each: bool
    on: Literal["one", "every-node"]
    after: str | Sequence[str]
    when: Literal["success", "failure", "always"]
    group: str
    placement: str
    tags: str | Sequence[str]
    zone: str
    params: str | Sequence[str]
    notify: str | Sequence[str]
    ping: str


TIMES = {"backoff", "timeout", "deadline", "jitter", "min_interval", "warn_after"}


def as_text(options: Mapping[str, object]) -> str:
    """As in a `# onecron:` comment. The order is fixed, since the text tells one definition from the next."""
    unknown = options.keys() - Options.__annotations__.keys()
    if unknown:
        raise TypeError(f"there is no option {min(unknown)!r}; there are {', '.join(Options.__annotations__)}")
    return " ".join(f"{key.replace('_', '-')}={shlex.quote(_value(key, options[key]))}" for key in sorted(options))


def _value(key: str, value: object) -> str:
    if key in TIMES and isinstance(value, int | float | timedelta):
        return f"{round(period(value).total_seconds() * 1000)}ms"
    if key == "each":
        return "item" if value else "none"
    if isinstance(value, list | tuple):
        return ",".join(value)
    return str(value)
