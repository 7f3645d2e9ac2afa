"""Three real nodes that share their dashboard, and have 500 jobs, 30 days of history and nine failures."""

import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Page, expect, sync_playwright

LAPTOP = (1366, 680)
PHONE = (390, 780)


def wait(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 90
    while not holds():
        assert time.monotonic() < deadline, f"never happened: {what}"
        time.sleep(0.2)


class Stage:
    def __init__(self, program: Path, home: Path, browser: Browser, cleanup: ExitStack) -> None:
        self.program, self.home, self.browser, self.cleanup = program, home, browser, cleanup
        self.network = f"127.{random.randint(1, 254)}.{random.randint(0, 255)}"
        self.nodes: dict[int, subprocess.Popen[bytes]] = {}
        self.faults: list[str] = []
        self.environment = {
            "PATH": os.environ["PATH"],
            "ONECRON_SECRET_FILE": str(home / "secret"),
            "ONECRON_ADDR": ",".join(f"{self.network}.{node}:7700" for node in (1, 2, 3)),
        }

    def onecron(self, *words: str, given: str = "", check: bool = True) -> str:
        done = subprocess.run(
            [self.program, *words],
            check=False,
            input=given,
            capture_output=True,
            text=True,
            env=self.environment,
            cwd=self.home,
        )
        assert done.returncode == 0 or not check, f"onecron {words}: {done.stderr}"
        return done.stdout

    def start(self, *command: str | Path, log: str) -> subprocess.Popen[bytes]:
        with (self.home / log).open("wb") as sink:
            process = subprocess.Popen(command, stdout=sink, stderr=sink, env=self.environment, cwd=self.home)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.send_signal, signal.SIGKILL)
        return process

    def start_nodes(self, backup: bytes) -> None:
        """The third node is for a proxy."""
        (self.home / "secret").write_text(self.onecron("secret"))
        (self.home / "backup").write_bytes(backup)
        self.onecron("restore", "backup", "--data", "data1")

        peers = ",".join(f"n{node}={self.network}.{node}:7700" for node in (1, 2, 3))
        for node in (1, 2, 3):
            flags = [f"--name=n{node}", f"--data=data{node}", f"--peers={peers}", "--timezone=Europe/Berlin"]
            flags += [f"--listen={self.network}.{node}:7700", f"--ui-listen={self.network}.{node}:7780"]
            flags += ["--ui-user-header=X-Forwarded-User"] if node == 3 else []
            self.nodes[node] = self.start(self.program, "serve", *flags, log=f"log{node}")
        wait("the nodes work", lambda: self.onecron("nodes", check=False).count("active") == 3)

    @property
    def url(self) -> str:
        return f"https://{self.network}.1:7780/"

    def token(self, name: str, scopes: str, *flags: str) -> str:
        return self.onecron("token", "create", name, "--scope", scopes, *flags).strip()

    def new_page(self, size: tuple[int, int] = LAPTOP, **options: Any) -> Page:  # noqa: ANN401
        """It has its own cookies. A script error, a breach of the page's policy or a call elsewhere is a fault."""
        context = self.browser.new_context(
            viewport={"width": size[0], "height": size[1]}, ignore_https_errors=True, **options
        )
        page = context.new_page()
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", lambda line: self.faults.extend([line.text] if "Content Security" in line.text else []))
        page.on("request", lambda request: self.faults.extend([] if "://127." in request.url else [request.url]))
        return page

    def signed_in(self, token: str, size: tuple[int, int] = LAPTOP, address: str = "") -> Page:
        page = self.new_page(size)
        page.goto(self.url + address)
        page.get_by_label("API token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("main h1")).to_be_attached()
        return page


@contextmanager
def staged(program: Path, month: Path) -> Iterator[Stage]:
    """`month` is the example of that name."""
    expect.set_options(timeout=30_000)
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright, ExitStack() as cleanup:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        stage = Stage(program, Path(home), browser, cleanup)
        stage.start_nodes(subprocess.run([month], check=True, stdout=subprocess.PIPE).stdout)
        yield stage
        assert not stage.faults, stage.faults
        browser.close()
