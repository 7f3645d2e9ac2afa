"""Asks a real Prometheus, which scrapes three real nodes, every query of the Grafana dashboard.

Usage: grafana.py PROGRAM
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/onecron.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}

# What Grafana would put in place of the dashboard's variables.
VARIABLES = {"$cluster": "onecron", "$name": ".*", "$__rate_interval": "1m"}

# Loopback addresses that no other test is likely to use.
NETWORK = f"127.77.{os.getpid() % 256}."
NODES = {f"n{number}": f"{NETWORK}{number}:17701" for number in (1, 2, 3)}
PROMETHEUS = f"{NETWORK}9:17701"
PATIENCE_SECONDS = 60

JOBS = """\
# onecron: name=good
* * * * * *  sleep 0.3
# onecron: name=bad
* * * * * *  false
# onecron: name=broke
* * * * * *  mkdir {directory}/only-once
"""


def ask(path: str, **parameters: str) -> Any:  # noqa: ANN401
    url = f"http://{PROMETHEUS}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url, timeout=10) as answer:
            return json.load(answer)["data"]
    except urllib.error.HTTPError as refusal:
        if refusal.code == 503:
            raise  # It is still starting.
        sys.exit(f"Prometheus refused {parameters}: {refusal.read().decode()}")


def query(expression: str) -> dict[str, float]:
    """The value of each series, by its job's name, its node's address or its outcome."""
    for variable, value in VARIABLES.items():
        expression = expression.replace(variable, value)
    values = {}
    for series in ask("query", query=expression)["result"]:
        labels = series["metric"]
        key = labels.get("name") or labels.get("instance") or labels.get("outcome") or ""
        values[key] = float(series["value"][1])
    return values


def expect(title: str, is_right: Callable[[dict[str, float]], bool]) -> None:
    """Waits until each query of a panel gives the right answer."""
    for target in PANELS[title]["targets"]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                values = query(target["expr"])
                if is_right(values):
                    break
                seen = str(values)
            except urllib.error.URLError as error:
                seen = str(error)
            if time.monotonic() > deadline:
                sys.exit(f"The panel `{title}` shows {seen}")
            time.sleep(0.2)


def start(stack: ExitStack, command: list[str]) -> subprocess.Popen[bytes]:
    process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
    stack.callback(process.kill)
    return process


def start_nodes(stack: ExitStack, program: str) -> list[subprocess.Popen[bytes]]:
    Path("secret").write_bytes(subprocess.check_output([program, "secret"]))
    Path("jobs.cron").write_text('MAILTO=""\n' + JOBS.format(directory=Path.cwd()))
    os.environ["ONECRON_SECRET_FILE"] = "secret"
    os.environ["ONECRON_ADDR"] = ",".join(NODES.values())
    os.environ["ONECRON_PEERS"] = ",".join(f"{name}={address}" for name, address in NODES.items())
    return [
        start(stack, [program, "serve", "--name", name, "--listen", address, "--data", name, "--jobs", "jobs.cron"])
        for name, address in NODES.items()
    ]


def start_prometheus(stack: ExitStack, program: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while subprocess.run([program, "jobs"], check=False, capture_output=True).returncode != 0:
        if time.monotonic() > deadline:
            sys.exit("The nodes did not form a cluster")
        time.sleep(0.2)

    token = subprocess.check_output([program, "token", "create", "prometheus", "--scope", "read"])
    Path("onecron-token").write_bytes(token)
    Path("onecron-ca.pem").write_bytes(subprocess.check_output([program, "ca"]))
    config = (DEPLOY / "prometheus/prometheus.yml").read_text()
    config = config.replace("10.0.0.", NETWORK).replace(":7700", ":17701").replace("15s", "1s")
    Path("prometheus.yml").write_text(config)
    start(
        stack,
        [
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=tsdb",
            f"--web.listen-address={PROMETHEUS}",
        ],
    )


def check_a_cluster_with_failing_jobs() -> None:
    every_node = set(NODES.values())
    checks: dict[str, Callable[[dict[str, float]], bool]] = {
        "Leader": lambda values: values == {"": 1},
        "Failing jobs": lambda values: values == {"": 2},
        "Overdue jobs": lambda values: values == {"": 0},
        "Nodes down or cut off": lambda values: values == {"": 0},
        "Unfit nodes": lambda values: values == {"": 0},
        "Undelivered alerts": lambda values: values == {"": 0},
        "Which jobs are failing": lambda values: len(values) == 2 and values["bad"] == -1 and values["broke"] > 0,
        # It would take a minute for a job to become overdue.
        "Which jobs are overdue": lambda values: values == {},
        "Runs per minute, by outcome": lambda values: values.get("succeeded", 0) > 0 and values["failed"] > 0,
        "How late runs start": lambda values: values.get("", 0) > 0,
        "Duration of the last run, over time": lambda values: values.get("good", 0) >= 0.3,
        "Duration of the last run, now": lambda values: values.get("good", 0) >= 0.3,
        "State of each node": lambda values: sorted(values.values()) == [3, 3, 4],
        "Runs in progress": lambda values: set(values) == every_node,
        "Clock offset": lambda values: set(values) == every_node,
        "Voters within reach": lambda values: set(values.values()) == {3},
    }
    if checks.keys() != PANELS.keys():
        sys.exit(f"Panels and checks differ: {checks.keys() ^ PANELS.keys()}")
    for title, is_right in checks.items():
        expect(title, is_right)


def check_the_names_of_metrics() -> None:
    """A misspelt metric gives an empty answer, which would look like good news."""
    named = set(re.findall(r"onecron_\w+", json.dumps(DASHBOARD)))
    unknown = named - set(ask("label/__name__/values"))
    if unknown:
        sys.exit(f"No node has these metrics: {unknown}")


def check_a_cluster_with_one_node_left() -> None:
    expect("Leader", lambda values: values == {"": 0})
    expect("Nodes down or cut off", lambda values: values == {"": 3})
    expect("Failing jobs", lambda values: values == {})
    expect("State of each node", lambda values: sorted(values.values()) == [0, 0, 1])


def main() -> None:
    program = str(Path(sys.argv[1]).resolve())
    os.umask(0o077)
    with ExitStack() as stack:
        os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
        nodes = start_nodes(stack, program)
        start_prometheus(stack, program)
        check_a_cluster_with_failing_jobs()
        check_the_names_of_metrics()

        for node in nodes[1:]:
            node.kill()
        check_a_cluster_with_one_node_left()
    print(f"All {len(PANELS)} panels of the Grafana dashboard get the right answers.")


if __name__ == "__main__":
    main()
