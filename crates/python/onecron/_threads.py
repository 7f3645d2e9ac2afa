"""The threads in which plain functions run. To start one takes longer than many tasks do, so they are used again."""

import contextvars
import queue
import threading
from collections.abc import Callable

# After this a thread ends, and with it what it kept, such as a connection to a database.
IDLE_SECONDS = 1.0


class Threads:
    """No call waits for another to end. Unlike those of `concurrent.futures`, the threads do not delay an exit."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[str, Callable[[], None]]] = queue.SimpleQueue()
        # It has an item for each thread that is free, and that no call counts on yet.
        self._free: queue.SimpleQueue[None] = queue.SimpleQueue()

    def call(self, name: str, function: Callable[[], None]) -> None:
        if not self._take_free():
            threading.Thread(target=self._serve, daemon=True).start()
        self._calls.put((name, function))

    def _take_free(self) -> bool:
        try:
            self._free.get_nowait()
        except queue.Empty:
            return False
        return True

    def _serve(self) -> None:
        while True:
            try:
                threading.current_thread().name, function = self._calls.get(timeout=IDLE_SECONDS)
            except queue.Empty:
                if self._take_free():
                    return
                continue
            contextvars.Context().run(function)
            del function
            self._free.put(None)
