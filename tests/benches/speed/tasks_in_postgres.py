"""Prints the figures of tasks.py for the same work on PostgreSQL, in the tables that postgres.rs has made."""

import os
import queue
import sys
import threading
import time

import psycopg

COUNT = int(sys.argv[1])
LOCKS = 1000
THREADS = int(os.environ["THREADS"])
BOOK = """
    INSERT INTO scheduled_tasks (task_name, task_instance, task_data, execution_time, picked, version)
    SELECT 't', key, payload, now(), false, 1 FROM unnest(%b::text[], %b::bytea[]) AS task (key, payload)
    ON CONFLICT DO NOTHING"""
CLAIM = """
    UPDATE scheduled_tasks SET picked = true, picked_by = 'bench', last_heartbeat = now(), version = version + 1
    WHERE ctid = ANY (ARRAY (
        SELECT ctid FROM scheduled_tasks WHERE NOT picked AND execution_time <= now()
        ORDER BY execution_time LIMIT 256 FOR UPDATE SKIP LOCKED))
    RETURNING task_instance, task_data"""
FINISH = "DELETE FROM scheduled_tasks WHERE task_name = 't' AND task_instance = %s AND version = 2"
LOCK = """
    UPDATE shedlock SET lock_until = timezone('utc', now()) + interval '10s', locked_at = timezone('utc', now())
    WHERE name = 'x0' AND lock_until <= timezone('utc', now())"""
UNLOCK = "UPDATE shedlock SET lock_until = timezone('utc', now()) WHERE name = 'x0'"

# Each claim has to pass the rows that are claimed and not yet deleted, so there must not be many.
claimed: queue.Queue[str] = queue.Queue(256)
done = threading.Semaphore(0)


def connect() -> psycopg.Cursor:
    return psycopg.connect(os.environ["DATABASE"], autocommit=True, prepare_threshold=0).cursor()


def work(own: psycopg.Cursor) -> None:
    while True:
        own.execute(FINISH, [claimed.get()])
        done.release()


cursor = connect()
for _ in range(THREADS):
    threading.Thread(target=work, args=[connect()], daemon=True).start()

began = time.monotonic()
for first in range(0, COUNT, 10_000):
    numbers = range(first, min(COUNT, first + 10_000))
    cursor.execute(BOOK, [[str(n) for n in numbers], [f"{n:032}".encode() for n in numbers]])
print(COUNT / (time.monotonic() - began))
cursor.execute("ANALYZE scheduled_tasks")

began = time.monotonic()
while tasks := cursor.execute(CLAIM).fetchall():
    for key, _ in tasks:
        claimed.put(key)
for _ in range(COUNT):
    done.acquire()
print(COUNT / (time.monotonic() - began))

began = time.monotonic()
for _ in range(LOCKS):
    assert cursor.execute(LOCK).rowcount == 1
    cursor.execute(UNLOCK)
print(LOCKS / (time.monotonic() - began))
