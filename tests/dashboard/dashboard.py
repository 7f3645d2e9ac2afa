"""Drives the dashboard in headless Chromium. Arguments: the onecron program, and a directory for screenshots."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

PROGRAM, SHOTS = Path(sys.argv[1]).resolve(), Path(sys.argv[2])
JOBS = Path(__file__).with_name("jobs.cron")
HOSTILE = "<img src=x onerror=document.title='owned'>"


def onecron(*words: str, given: str = "") -> str:
    return subprocess.run([PROGRAM, *words], input=given, check=True, capture_output=True, text=True).stdout


@contextmanager
def started(*words: str, token: str = "") -> Iterator[str]:
    """Keeps a command running, and yields the first line that it prints."""
    environment = {**os.environ, "ONECRON_TOKEN": token}
    with tempfile.NamedTemporaryFile("r") as output, open(output.name, "w") as sink:
        process = subprocess.Popen([PROGRAM, *words], stdout=sink, stderr=subprocess.DEVNULL, env=environment)
        try:
            while not (line := output.readline()):
                assert process.poll() is None, f"onecron {words} ended"
                time.sleep(0.05)
            yield line.strip()
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()


def shows_what_ran_where(page: Page) -> None:
    expect(page.locator("#health")).to_contain_text("Healthy")
    expect(page.locator("#nodes")).to_contain_text("leader")
    expect(page.locator("#locks")).to_contain_text("held")
    for node in ["n1", "n2", "n3"]:
        expect(page.locator(".lane", has_text=node).locator(".run.succeeded").nth(2)).to_be_visible()
    expect(page.locator(".run.failed").first).to_be_visible()
    page.wait_for_timeout(1000 * int(os.environ.get("SCREENSHOT_AFTER", "0")))
    page.screenshot(path=SHOTS / "light.png")
    colour = "getComputedStyle(document.body).color"
    light = page.evaluate(colour)
    page.locator("#theme").click()
    assert page.evaluate(colour) != light
    page.screenshot(path=SHOTS / "dark.png")


def operates_by_keyboard_and_keeps_text_text(page: Page) -> None:
    onecron("apply", "-", "--as", "more", given=f'# onecron: name=hostile\n@yearly echo "{HOSTILE}"; sleep 100\n')
    page.keyboard.press("/")
    page.keyboard.type("hostile")
    expect(page.locator("#jobs .link")).to_have_count(1)
    expect(page.locator("#jobs")).to_contain_text(HOSTILE)
    for key in ["Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#job-name")).to_have_text("hostile")
    page.on("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Run now").press("Enter")
    expect(page.locator("#output")).to_contain_text(HOSTILE)
    expect(page.locator("#runs")).to_contain_text("running")
    page.get_by_role("button", name="Kill").press("Enter")
    expect(page.locator("#why")).to_contain_text("stopped by")
    page.screenshot(path=SHOTS / "job.png")
    page.get_by_role("button", name="Pause").press("Enter")
    page.keyboard.press("Escape")
    expect(page.locator("#jobs")).to_contain_text("paused")
    assert page.title() == "onecron" and page.locator("img").count() == 0


def pages_through_ten_thousand_jobs(page: Page) -> None:
    onecron("apply", "-", "--as", "many", given="".join(f"@yearly report --tenant {n}\n" for n in range(10_000)))
    page.locator("#search").fill("tenant")
    expect(page.locator("#jobs .link")).to_have_count(25)
    first = page.locator("#jobs .link").first.inner_text()
    page.locator("#later").click()
    expect(page.locator("#jobs .link").first).not_to_have_text(first)
    page.locator("#search").fill("tenant 9999")
    expect(page.locator("#jobs .link")).to_have_count(1)


def status(url: str, headers: dict[str, str]) -> int:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return int(opener.open(urllib.request.Request(url, b"", headers)).status)
    except urllib.error.HTTPError as error:
        return error.code


def lets_no_other_site_act(url: str) -> None:
    resume = f"{url}v1/resume"
    assert status(resume, {}) == 200
    assert status(resume, {"Origin": "https://other.example"}) == 403
    assert status(resume, {"Host": "rebound.example:80"}) == 403
    assert status(re.sub("[0-9a-f]{32}/", "", resume), {}) == 403


def offers_a_reader_no_action(page: Page) -> None:
    with started("ui", "--no-open", token=onecron("token", "create", "reader", "--scope", "read")) as url:
        page.goto(url)
        page.locator("#jobs .link").first.click()
        expect(page.locator("#why")).not_to_be_empty()
        expect(page.locator("#actions")).to_be_hidden()
        assert status(f"{url}v1/resume", {}) == 403


def main() -> None:
    SHOTS.mkdir(parents=True, exist_ok=True)
    expect.set_options(timeout=30_000)
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        os.environ["TMPDIR"] = home
        with started("dev", str(JOBS)), started("ui", "--no-open") as url:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1200, "height": 760})
            faults: list[str] = []
            page.on("pageerror", lambda error: faults.append(str(error)))
            page.on("request", lambda request: faults.extend({request.url[:17]} - {"http://127.0.0.1:"}))
            page.goto(url)
            shows_what_ran_where(page)
            operates_by_keyboard_and_keeps_text_text(page)
            pages_through_ten_thousand_jobs(page)
            lets_no_other_site_act(url)
            offers_a_reader_no_action(page)
            assert not faults, faults
            browser.close()
    print("the dashboard works")


if __name__ == "__main__":
    main()
