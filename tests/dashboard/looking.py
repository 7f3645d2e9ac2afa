"""What is broken, why, what runs next, and what has changed."""

import re
import time
from pathlib import Path

from playwright.sync_api import Page, expect
from stage import LAPTOP, PHONE, Stage, wait

PAGES = {
    "overview": ("#/", ".minutes"),
    "jobs": ("#/jobs", ".grid"),
    "job": ("#/jobs/data%2Fdump-users", "#output:not(:empty)"),
    "upcoming": ("#/upcoming", ".minutes"),
    "runs": ("#/runs?only=failed", ".runs"),
    "changes": ("#/changes", ".changes"),
    "file": ("#/files/billing%2Fjobs.cron", "#diff"),
    "cluster": ("#/cluster", "text=leader"),
}


def all_nine_failures_are_on_the_first_screen(stage: Stage, token: str) -> None:
    for size in (LAPTOP, PHONE):
        page = stage.signed_in(token, size)
        expect(page.locator("#jobs-verdict")).to_contain_text("9 failing")
        expect(page.locator("#jobs-verdict")).to_contain_text("500 jobs")
        expect(page.locator("#cluster-verdict")).to_contain_text("Healthy")

        rows = page.locator(".attention tbody tr")
        expect(rows).to_have_count(9)
        for row in rows.all():
            expect(row).to_be_in_viewport(ratio=1)

        page.get_by_role("link", name="backup-orders-db").first.click()
        expect(page.locator("#output")).to_contain_text("No space left on device")
        expect(page.locator("#output")).to_be_in_viewport()
        page.close()


def every_page_fits_in_light_dark_and_narrow(stage: Stage, token: str, shots: Path) -> None:
    backgrounds = set()
    for look, size in [("light", LAPTOP), ("dark", LAPTOP), ("narrow", PHONE)]:
        page = stage.signed_in(token, size)
        if look == "dark":
            page.locator("#theme").click()
        for name, (address, sign) in PAGES.items():
            page.goto(stage.url + address)
            expect(page.locator(f"nav a[aria-current=page]:text-is('{tab_of(name)}')")).to_be_visible()
            expect(page.locator(sign).first).to_be_visible()
            expect(page.get_by_text("Loading…")).to_have_count(0)
            assert page.evaluate("document.documentElement.scrollWidth") <= size[0], f"{name} is too wide in {look}"
            page.screenshot(path=shots / f"{name}-{look}.png", full_page=True)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        page.close()
    assert len(backgrounds) == 2


def tab_of(name: str) -> str:
    return {"job": "Jobs", "file": "Changes"}.get(name, name.capitalize())


def filters_are_in_the_address_and_the_grid_shows_trouble(stage: Stage, page: Page) -> None:
    names = page.locator(".grid .name")
    page.goto(stage.url + "#/jobs")
    expect(names).to_have_count(50)
    page.get_by_label("State").select_option("failing")
    page.get_by_label("Team").select_option("billing")
    expect(names).to_have_text(["billing/fetch-exchange-rates", "billing/send-invoices"])
    assert page.url.endswith("#/jobs?state=failing&team=billing")

    page.reload()
    expect(names).to_have_count(2)
    page.go_back()
    expect(names).to_have_count(9)
    expect(page.get_by_label("Team")).to_have_value("")

    # The sign tells a failure from a success without the colour.
    days = page.locator(".grid tr", has_text="renew-certificates").locator("a.day")
    expect(days.last).to_have_text("✕")
    expect(days.and_(page.locator(".good")).first).to_have_text("")
    days.nth(-3).click()
    expect(page.locator("#output")).to_contain_text("Challenge failed")

    page.goto(stage.url + "#/jobs?sort=name")
    expect(names.first).to_have_text(re.compile("^archive"))
    first = names.first.inner_text()
    page.get_by_role("link", name="Next page").click()
    expect(names.first).not_to_have_text(first)

    page.goto(stage.url + "#/jobs?file=typo")
    expect(page.locator("main")).to_contain_text("has no file typo")


def a_job_has_its_chain_durations_options_and_changes(stage: Stage, page: Page) -> None:
    page.goto(stage.url + "#/jobs/data%2Fpublish-report")
    expect(page.locator("#chain a")).to_have_count(4)
    expect(page.locator(".options tr", has_text="timeout")).to_contain_text("the defaults on line 3")
    expect(page.locator("#durations a").nth(28)).to_be_attached()
    page.locator("#chain a", has_text="holds up").click()
    expect(page.locator("#output")).to_contain_text("Connection refused")

    page.goto(stage.url + "#/jobs/billing%2Fsend-invoices")
    page.get_by_role("link", name="revision 2").click()
    expect(page.locator("#diff .added")).to_contain_text("--relay mail-2")


def the_coming_day_names_its_crowded_minutes_and_times_name_their_zone(stage: Stage, page: Page) -> None:
    page.goto(stage.url + "#/upcoming")
    busiest = page.locator("section", has_text="most crowded").locator("tbody tr").first
    # While it is two o'clock, the next such minute is just over 24 hours away, and midnight is the busiest.
    expect(busiest).to_contain_text(re.compile("0[02]:00 CES?T"))
    page.locator("#zone").select_option("UTC")
    expect(busiest).to_contain_text(re.compile("(0[01]|2[23]):00 UTC"))
    page.locator("#zone").select_option("")


def it_follows_events_and_does_not_poll(stage: Stage, page: Page) -> None:
    stage.onecron("pause", "--all")
    page.goto(stage.url)
    expect(page.locator("#jobs-verdict")).to_contain_text("491 paused")
    # Once its stream is open, the page asks once more for what it may have missed.
    page.wait_for_timeout(8_000)
    # At each full minute, firings that the pause skips are events too.
    wait("no firing is near", lambda: 8 < time.time() % 60 < 52)

    asked: list[str] = []
    page.on("request", lambda request: asked.append(request.url))
    page.wait_for_timeout(5_000)
    assert len([url for url in asked if url.endswith("/status")]) <= 1, asked

    stage.onecron("resume", "--all")
    expect(page.locator("#jobs-verdict")).not_to_contain_text("paused", timeout=20_000)
