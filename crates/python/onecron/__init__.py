"""Scheduled functions, delayed tasks and locks on a onecron cluster."""

from onecron.app import App
from onecron.client import Client, Holder, Lock, lock
from onecron.errors import Error, Forbidden, LockLost, NotFound, NotGranted, Refused, TooSoon, Unavailable
from onecron.function import Function, Task
from onecron.run import Run

__all__ = [
    "App",
    "Client",
    "Error",
    "Forbidden",
    "Function",
    "Holder",
    "Lock",
    "LockLost",
    "NotFound",
    "NotGranted",
    "Refused",
    "Run",
    "Task",
    "TooSoon",
    "Unavailable",
    "lock",
]
