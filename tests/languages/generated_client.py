"""The client that openapi-python-client has written into `generated`, against a real cluster."""

import importlib
import json
import os
import pkgutil
import ssl
import unittest
from pathlib import Path
from typing import Any

import httpx

DOCUMENT = json.loads(Path("openapi.json").read_text())
models: Any = importlib.import_module("generated.models")
api = importlib.import_module("generated.api.default")
OPERATIONS: dict[str, Any] = {
    module.name: importlib.import_module(f"{api.__name__}.{module.name}")
    for module in pkgutil.iter_modules(api.__path__)
}
CLIENT = importlib.import_module("generated").AuthenticatedClient(
    f"https://{os.environ['ONECRON_ADDR'].split(',')[0]}",
    os.environ["ONECRON_TOKEN"],
    verify_ssl=ssl.create_default_context(cafile="ca.pem"),
    raise_on_unexpected_status=True,
)


class GeneratedClient(unittest.TestCase):
    def setUp(self) -> None:
        self.called: set[str] = set()

    def call(self, operation: str, *path: object, status: int = 200, **inputs: object) -> Any:  # noqa: ANN401
        """The answer must be read whole: written back, it is what the node sent."""
        self.called.add(operation)
        answer = OPERATIONS[operation].sync_detailed(*path, client=CLIENT, **inputs)
        self.assertEqual(answer.status_code, status, answer.content)
        if hasattr(answer.parsed, "to_dict"):
            self.assertEqual(answer.parsed.to_dict().keys(), json.loads(answer.content).keys())
        return getattr(answer.parsed, "data", answer.parsed)

    def post(self, operation: str, *path: object, status: int = 200, **body: object) -> Any:  # noqa: ANN401
        model = getattr(models, operation.title().replace("_", "") + "Body")
        return self.call(operation, *path, status=status, body=model.from_dict(body))

    def test_every_operation_reads_every_error(self) -> None:
        self.assertEqual(len(OPERATIONS), sum(map(len, DOCUMENT["paths"].values())))
        for operation in OPERATIONS.values():
            for status in DOCUMENT["components"]["responses"]:
                for code in DOCUMENT["components"]["schemas"]["Code"]["enum"]:
                    error = {"error": {"code": code, "message": "m", "hint": "h", "problems": []}}
                    parsed = operation._parse_response(client=CLIENT, response=httpx.Response(int(status), json=error))
                    self.assertEqual(parsed.error.code, code)

    def test_every_operation_reads_its_answer(self) -> None:
        self.use_locks()
        self.use_a_worker()
        self.operate()
        self.read()
        self.read_as_the_dashboard()
        # The first never ends, and the second would leave two nodes.
        self.assertEqual(OPERATIONS.keys() - self.called, {"watch_events", "remove_node"})

    def read_as_the_dashboard(self) -> None:
        self.assertIn("read", self.call("get_caller").scopes)
        self.assertIn("jobs.cron", [file.name for file in self.call("list_files")])
        self.assertEqual({change.job for change in self.call("list_changes", job="other")}, {"other"})
        self.assertIn("tick", self.call("get_upcoming").minutes[-1].names)
        [tick] = [job for job in self.call("list_jobs", days=2) if job.name == "tick"]
        self.assertGreater(tick.days[-1].records, 0)

    def use_locks(self) -> None:
        held = self.post("acquire_lock", "a", lease="1m")
        self.assertEqual(self.post("acquire_lock", "a", status=409).error.code, "not-granted")
        self.assertEqual(self.post("acquire_lock", "a", status=409, min_interval="1h").error.code, "too-soon")
        self.assertTrue(self.call("check_fence", "a", token=held.token))
        self.assertEqual(self.call("get_lock", "a").token, held.token)
        self.post("keep_lock", held.lease)
        self.post("release_lock", "a")
        self.post("reset_lock", "a")
        self.call("free_lock", held.lease)
        self.assertEqual(self.post("keep_lock", held.lease, status=410).error.code, "lease-ended")

    def use_a_worker(self) -> None:
        jobs = [{"name": "j", "schedule": "@manual"}]
        cursor = self.post("claim_runs", "p", jobs=jobs).cursor
        self.post("book_tasks", "app:p/j", tasks=[{"key": "k", "payload": "x"}])
        [run] = self.post("claim_runs", "p", jobs=jobs, cursor=cursor).runs
        self.assertFalse(self.post("heartbeat", run.run).stop)
        self.post("finish_run", run.run, outcome="succeeded")
        self.assertEqual(self.call("get_result", "app:p/j", key="k", wait="10s").outcome, "succeeded")

        version = self.post("put_job", "app:p/c", schedule="@daily", handler="j").version
        self.assertEqual(self.call("get_job", "app:p/c").definition.handler, "j")
        self.call("delete_job", "app:p/c", if_match="other", status=412)
        self.call("delete_job", "app:p/c", if_match=version)
        self.call("forget_program", "p")

    def operate(self) -> None:
        for operation in ["run_job", "pause_job", "resume_job", "kill_job"]:
            self.post(operation, "other")
        self.assertEqual(len(self.call("preview_backfill", "other", from_="2d")), 2)
        self.post("backfill_job", "other", **{"from": "2d"})  # type: ignore[arg-type]
        first = self.call("list_runs", job="tick", limit=10_000)[-1]
        self.post("rerun_job", "tick", time=first.scheduled.isoformat())

        for operation in ["pause_all", "resume_all", "go_live"]:
            self.post(operation)
        for operation in ["freeze", "thaw"]:
            self.post(operation, job="other")
        for operation in ["drain_node", "resume_node"]:
            self.post(operation, "n3")
        self.post("set_timezone", timezone="Europe/Berlin")

        self.post("create_team", name="a")
        self.post("create_token", name="t", scopes=["read"], team="a")
        self.post("rotate_token", "t")
        self.assertEqual([len(self.call("list_teams")), len(self.call("list_tokens"))], [1, 2])
        self.call("revoke_token", "t")
        self.call("remove_team", "a")

        for text in ["@daily a\n", "@daily b\n"]:
            self.post("apply_file", name="f", text=text, new=True)
        self.assertIn("+@daily b", self.call("diff_file", "f"))
        self.post("roll_back_file", "f")
        self.call("delete_file", "f")

    def read(self) -> None:
        for operation in ["explain_firing", "get_output"]:
            self.call(operation, "tick")
        self.assertEqual(len(self.call("list_next_firings", expression="@daily", limit=3)), 3)
        for operation in [
            "get_status",
            "list_jobs",
            "get_audit",
            "list_locks",
            "list_scopes",
            "export_jobs",
            "list_revisions",
            "get_backup",
            "get_authority",
            "get_metrics",
            "get_open_api",
        ]:
            self.assertTrue(self.call(operation), operation)


unittest.main()
