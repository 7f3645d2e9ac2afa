"""Prints how many tasks a second the Python package books and runs, and how many locks it takes."""

import sys
import threading
import time

import onecron

COUNT = int(sys.argv[1])
LOCKS = 1000
app = onecron.App("p", max_running=256)
done = threading.Semaphore(0)


@app.task()
def task() -> None:
    done.release()


with app:
    pass

began = time.monotonic()
for first in range(0, COUNT, 10_000):
    task.book(onecron.Task(f"{n:032}", key=str(n)) for n in range(first, min(COUNT, first + 10_000)))
print(COUNT / (time.monotonic() - began))

began = time.monotonic()
with app:
    for _ in range(COUNT):
        done.acquire()
    print(COUNT / (time.monotonic() - began))

began = time.monotonic()
for _ in range(LOCKS):
    with onecron.lock("a"):
        pass
print(LOCKS / (time.monotonic() - began))
