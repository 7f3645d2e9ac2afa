"""What an operator does from the dashboard, and what hostile text does to it."""

import json
import re

from playwright.sync_api import Page, Route, expect
from stage import Stage

HTML = "<img src=x onerror=document.title='owned'>"
ESCAPES = "\x1b[2J\u202e"
AS_SHOWN = "\\u{1b}[2J\\u{202e}"


def confirm(page: Page, button: str) -> None:
    page.locator("dialog").get_by_role("button", name=button).press("Enter")
    expect(page.locator("dialog")).to_be_hidden()


def a_job_is_run_killed_and_paused_by_keyboard_and_under_a_name(stage: Stage, page: Page) -> None:
    job = "# onecron: name=by-hand params=WHO,MODE=full\n"
    job += '@manual echo "first for $WHO $MODE"; sleep 2; echo second; sleep 600\n'
    stage.onecron("apply", "-", "--as", "by-hand", given=job)

    page.goto(stage.url)
    expect(page.locator("#attention")).to_be_visible()
    page.keyboard.press("/")
    expect(page.locator("#search")).to_be_focused()
    page.keyboard.type("by-hand")
    expect(page.locator(".grid .name")).to_have_text(["by-hand"])
    while not page.locator(".grid .name:focus").count():
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("main h1")).to_have_text("by-hand")

    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Run now")).to_be_focused()
    page.keyboard.press("Enter")
    page.keyboard.type("customer 17")
    page.keyboard.press("Enter")
    expect(page.locator("#output")).to_have_text("first for customer 17 full\nsecond\n")

    page.get_by_role("button", name="Kill").press("Enter")
    confirm(page, "Kill")
    expect(page.locator("#why")).to_contain_text("stopped by token on-call (dashboard from")

    page.get_by_role("button", name="Pause").press("Enter")
    page.get_by_label("Resume by itself").fill("soon")
    page.keyboard.press("Enter")
    expect(page.locator("#question-error")).to_contain_text("is not a duration")
    page.get_by_label("Resume by itself").fill("2h")
    page.get_by_label("Reason").fill("the bank is closed")
    confirm(page, "Pause")
    expect(page.locator(".trouble")).to_contain_text("the bank is closed")

    page.get_by_role("button", name="Resume").press("Enter")
    confirm(page, "Resume")
    expect(page.locator(".trouble")).to_have_count(0)


def a_run_whose_answer_is_lost_is_not_started_again(stage: Stage, page: Page) -> None:
    def lose_the_answer(route: Route) -> None:
        route.fetch()
        route.abort()

    stage.onecron("apply", "-", "--as", "once", given="# onecron: name=once\n@manual true\n")
    page.goto(stage.url + "#/jobs/once")
    page.route("**/run", lose_the_answer, times=1)
    page.get_by_role("button", name="Run now").click()
    page.locator("dialog").get_by_role("button", name="Run").click()
    expect(page.locator("#question-error")).not_to_be_empty()
    expect(page.locator(".runs tbody tr")).to_have_count(1)

    confirm(page, "Run")
    changes = json.loads(stage.onecron("audit", "--json"))["changes"]
    assert [change["what"] for change in changes if change["job"] == "once"] == ["started a run"]


def a_rerun_mends_a_chain_and_the_failure_stays_in_the_grid(stage: Stage, page: Page) -> None:
    # As an alert links to it.
    failed = json.loads(stage.onecron("runs", "data/dump-users", "--failed", "--json"))[0]
    page.goto(f"{stage.url}#/jobs/data%2Fdump-users?run={failed['token']}")
    expect(page.locator("#output")).to_contain_text("Connection refused")

    page.get_by_role("button", name="Rerun this firing").click()
    confirm(page, "Rerun")
    expect(page.locator("#chain a.good")).to_have_count(5)
    page.goto(stage.url)
    expect(page.locator("#jobs-verdict")).to_contain_text("6 failing")

    page.goto(stage.url + "#/jobs?text=dump-users")
    expect(page.locator(".grid a.day").last).to_have_class("day bad recovered")


def hostile_text_stays_text(stage: Stage, page: Page) -> None:
    hostile = HTML + ESCAPES
    job = f'# onecron: name=evil params=TEXT\n@manual echo "$TEXT"; exit 1 # {hostile}\n'
    stage.onecron("apply", "-", "--as", "evil", "-m", hostile, given=job)
    stage.onecron("run", "evil", "--wait", "--param", f"TEXT={ESCAPES}{HTML}", check=False)
    stage.onecron("pause", "evil", "--reason", hostile)

    for address in ["#/", "#/jobs/evil", "#/runs?job=evil", "#/changes", "#/files/evil", "#/cluster"]:
        page.goto(stage.url + address)
        page.reload()
        expect(page.locator("main")).to_contain_text(AS_SHOWN)
        expect(page.locator("main")).to_contain_text(HTML[:20])
        assert_is_harmless(page)

    # A name cannot hold such text, and an address can.
    for address in [f"#/jobs/{HTML}", f"#/jobs?text={HTML}&state={HTML}", f"#/runs?node={HTML}"]:
        page.goto(stage.url + address)
        page.reload()
        expect(page.locator("main")).to_contain_text(HTML[:20])
        assert_is_harmless(page)


def assert_is_harmless(page: Page) -> None:
    assert page.title().endswith("onecron") and page.locator("img").count() == 0
    assert not re.search("[\x1b\u202e]", page.locator("body").inner_text())
