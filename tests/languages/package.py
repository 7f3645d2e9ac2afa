"""The Python package, as it was installed from its wheel, against a real cluster."""

import asyncio
import contextvars
import ctypes
import os
import queue
import signal
import subprocess
import threading
import time
import unittest
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import onecron

PATIENCE = 60


def operator(*words: str) -> "subprocess.CompletedProcess[str]":
    command = ["onecron", *words]
    variables = {**os.environ, "ONECRON_SECRET_FILE": "secret"}
    del variables["ONECRON_TOKEN"]
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)


def until(holds: Callable[[], object]) -> None:
    limit = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < limit, "it never happened"
        time.sleep(0.05)


class Locks(unittest.TestCase):
    def test_a_lock_is_held_for_its_block_and_losing_says_why(self) -> None:
        with onecron.lock("a", label="here") as held:
            self.assertEqual(getattr(onecron.Client().holder("a"), "label", None), "here")
            self.assertTrue(onecron.Client().fence("a", held.token))
            with self.assertRaises(onecron.NotGranted), onecron.lock("a", wait=0.1):
                self.fail("it was granted twice")
        with self.assertRaises(onecron.TooSoon), onecron.lock("a", min_interval=timedelta(hours=1)):
            self.fail("it was granted too soon")
        with self.assertRaises(onecron.LockLost), onecron.lock("a") as held:
            operator("locks", "release", "lock:a", "--force")
            until(lambda: held.lost)

    def test_a_busy_interpreter_keeps_its_lease(self) -> None:
        with onecron.Client(lease=2).lock("busy") as held:
            # PyDLL keeps the interpreter's lock during the call.
            ctypes.PyDLL(None).sleep(5)
            self.assertFalse(held.lost)
            self.assertTrue(onecron.Client().fence("busy", held.token))

    def test_a_wait_that_is_cancelled_or_interrupted_leaves_the_queue(self) -> None:
        async def give_up() -> None:
            async with asyncio.timeout(0.3), onecron.lock("queue", wait=PATIENCE):
                self.fail("it was granted twice")

        with onecron.lock("queue"):
            self.assertRaises(TimeoutError, asyncio.run, give_up())
            threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
            with self.assertRaises(KeyboardInterrupt), onecron.lock("queue", wait=PATIENCE):
                self.fail("it was granted twice")
            until(lambda: '"waiting": 0' in operator("locks", "queue", "--json").stdout)


class Functions(unittest.TestCase):
    def test_runs_share_threads_but_no_context_and_none_waits_for_another(self) -> None:
        app, together = onecron.App("threads", max_running=4), threading.Barrier(4)
        mark = contextvars.ContextVar("mark", default="fresh")
        seen: list[tuple[threading.Thread, str]] = []

        @app.task()
        def meet() -> None:
            found = mark.get()
            mark.set("used")
            together.wait(PATIENCE)
            seen.append((threading.current_thread(), found))

        with app:
            meet.book(onecron.Task(key=str(n)) for n in range(40))
            until(lambda: len(seen) == 40)
        threads = {thread for thread, _ in seen}
        self.assertLess(len(threads), 40)
        self.assertEqual({found for _, found in seen}, {"fresh"})
        until(lambda: not any(thread.is_alive() for thread in threads))

    def test_tasks_have_payloads_retries_output_and_results(self) -> None:
        app = onecron.App("tasks")
        seen: list[str | None] = []

        @app.task(retries=1, backoff=0.01)
        def remind(run: onecron.Run) -> None:
            run.print("attempt", run.attempt)
            if run.payload == "bad":
                raise ValueError("no cheese")
            seen.append(run.payload)

        with app, self.assertLogs("onecron"):
            self.assertIsNone(app.trouble)
            self.assertEqual(remind.book(onecron.Task(f"é{n}", key=str(n)) for n in range(200)), 200)
            self.assertFalse(remind.delay("again", key="7"))
            until(lambda: len(seen) == 200)
            self.assertTrue(remind.delay("later", key="later", at=datetime.now(UTC) + timedelta(days=1)))
            self.assertTrue(remind.delay("bad", key="bad", after=0.2))
            self.assertEqual((remind.result("bad", PATIENCE), remind.result("later")), ("failed", None))
            self.assertIn("ValueError: no cheese", operator("logs", "remind").stdout)
            self.assertTrue(remind.cancel("later"))
        self.assertEqual(set(seen), {f"é{n}" for n in range(200)})

        trial = onecron.Run(payload="by hand")
        remind(trial)
        self.assertEqual((trial.output, seen[-1]), ("attempt 1\n", "by hand"))

    def test_a_thread_is_told_to_stop_and_keeps_its_lock_until_it_returns(self) -> None:
        app, was_told, may_return = onecron.App("threads"), threading.Event(), threading.Event()

        @app.task(timeout=0.1, grace=0)
        def crunch(run: onecron.Run) -> None:
            if not run.sleep(PATIENCE):
                was_told.set()
            may_return.wait()

        with app:
            crunch.delay(key="k")
            self.assertTrue(was_told.wait(PATIENCE))
            self.assertIsNone(crunch.result("k", timeout=1))
            may_return.set()
            self.assertEqual(crunch.result("k", PATIENCE), "timed-out")

    def test_a_coroutine_runs_on_the_callers_loop_and_is_cancelled_after_its_grace(self) -> None:
        app = onecron.App("loops")
        loops = []

        @app.task(timeout=0.1, grace=0.1)
        async def stuck() -> None:
            loops.append(asyncio.get_running_loop())
            await asyncio.sleep(10 * PATIENCE)

        async def serve() -> None:
            async with app, onecron.lock("loops"):
                await stuck.delay_async(key="own loop")
                self.assertEqual(await stuck.result_async("own loop", PATIENCE), "timed-out")
                self.assertEqual(loops, [asyncio.get_running_loop()])

        asyncio.run(serve())
        with app:
            stuck.delay(key="no loop")
            self.assertEqual(stuck.result("no loop", PATIENCE), "timed-out")

    def test_a_customer_has_a_schedule_of_its_own(self) -> None:
        app = onecron.App("customers")
        runs: queue.Queue[onecron.Run] = queue.Queue()
        report = app.task(name="report")(runs.put)
        with app:
            report.schedule("c17", "* * * * * *", timezone="Asia/Tokyo", params={"CUSTOMER": "17"})
            run = runs.get(timeout=PATIENCE)
            self.assertEqual((run.job, run.params), ("app:customers/c17", {"CUSTOMER": "17"}))
            self.assertEqual([report.unschedule("c17"), report.unschedule("c17")], [True, False])

    def test_a_forked_child_is_a_replica_of_its_own_and_leaves_its_parents_lock_alone(self) -> None:
        app = onecron.App("forks")
        tick = app.task(name="tick")(lambda: None)
        with app, onecron.lock("parent") as held:
            children = []
            for number in range(3):
                children.append(os.fork())
                if children[-1] == 0:
                    held.__exit__(None)
                    is_apart = app.trouble is not None and held.lost
                    with app, onecron.lock(f"child{number}"):
                        is_new = tick.delay(key=str(number))
                    os._exit(0 if is_apart and is_new else 1)

            self.assertEqual([os.waitpid(child, 0)[1] for child in children], [0, 0, 0])
            self.assertEqual([tick.result(str(number), PATIENCE) for number in range(3)], ["succeeded"] * 3)
            self.assertTrue(onecron.Client().fence("parent", held.token))

    def test_only_a_function_that_asks_for_its_run_is_given_it(self) -> None:
        app, given = onecron.App("signatures"), []

        @app.task()
        def purge(dry_run: bool = False) -> None:
            given.append(dry_run)

        self.assertRaisesRegex(TypeError, "a Run or nothing", app.task(name="two"), lambda one, two: None)
        self.assertRaisesRegex(TypeError, "generator", app.task(name="lazy"), lambda: (yield))
        with app:
            purge.delay(key="k")
            self.assertEqual((purge.result("k", PATIENCE), given), ("succeeded", [False]))

    def test_mistakes_and_a_revoked_token_are_told(self) -> None:
        app = onecron.App("mistakes")
        app.scheduled("0 25 * * *", name="late")(print)
        self.assertRaisesRegex(onecron.Refused, "job late: hour 25", app.start)

        token = operator("token", "create", "brief", "--scope", "lock").stdout
        app = onecron.App("revoked", client=onecron.Client(os.environ["ONECRON_ADDR"], token))

        def revoke() -> None:
            until(lambda: not app.trouble)
            operator("token", "revoke", "brief")

        threading.Thread(target=revoke).start()
        with self.assertLogs("onecron"):
            self.assertRaisesRegex(onecron.Forbidden, "revoked", app.run)


unittest.main()
