"""The three ways in: `onecron ui`, signing in, and a proxy."""

import re
import signal
import urllib.error
import urllib.request
from pathlib import Path

from playwright.sync_api import expect
from stage import Stage, wait

MANUAL = Path(__file__).parents[2] / "docs" / "dashboard.md"


def status_of_post(url: str, headers: dict[str, str]) -> int:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return int(opener.open(urllib.request.Request(url, b"", headers)).status)
    except urllib.error.HTTPError as error:
        return error.code


def onecron_ui_needs_no_sign_in_and_lets_no_other_site_act(stage: Stage) -> None:
    stage.start(stage.program, "ui", "--no-open", log="ui")
    wait("it prints its address", lambda: "\n" in (stage.home / "ui").read_text())
    url = (stage.home / "ui").read_text().split()[0]

    page = stage.new_page()
    page.goto(url + "#/jobs/renew-certificates")
    expect(page.locator("#output")).to_contain_text("Challenge failed")
    expect(page.locator("#sign-out")).to_be_hidden()
    page.close()

    resume = f"{url}v1/resume"
    assert status_of_post(resume, {}) == 200
    assert status_of_post(resume, {"Origin": "https://other.example"}) == 403
    assert status_of_post(resume, {"Host": "rebound.example:80"}) == 403
    assert status_of_post(re.sub("[0-9a-f]{32}/", "", resume), {}) == 403


def a_teams_reader_signs_in_sees_only_the_team_and_signs_out(stage: Stage, shots: Path) -> None:
    page = stage.new_page()
    page.goto(stage.url + "#/jobs/shop%2Fimport-catalogue")
    page.get_by_label("API token").fill("not a token")
    page.keyboard.press("Enter")
    expect(page.locator("#refusal")).not_to_be_empty()
    page.screenshot(path=shots / "sign-in.png")

    page.get_by_label("API token").fill(stage.token("shop-reader", "read", "--team", "shop"))
    page.keyboard.press("Enter")
    expect(page.locator("#output")).to_contain_text("row 18204")
    expect(page.locator("#actions button")).to_have_count(0)
    assert page.evaluate("document.cookie + JSON.stringify(localStorage)") == "{}"

    page.get_by_role("link", name="revision 2").click()
    expect(page.locator("main")).to_contain_text("only an API token with the scope apply")
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("#jobs-verdict")).to_contain_text("2 failing")
    expect(page.get_by_text("Loading…")).to_have_count(0)
    assert "billing" not in page.locator("main").inner_text()

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API token")).to_be_visible()
    expect(page.locator("main")).to_be_empty()
    page.close()


def the_manuals_proxy_signs_people_in(stage: Stage) -> None:
    location = MANUAL.read_text().split("```nginx\n")[1].split("```")[0]
    for example, real in [
        ("10.0.0.1", f"{stage.network}.3"),
        ("/etc/nginx", str(stage.home)),
        ("THE-TOKEN", stage.token("proxy", "read,operate")),
    ]:
        location = location.replace(example, real)
    (stage.home / "onecron-ca.pem").write_text(stage.onecron("ca"))
    (stage.home / "people").write_text("night-shift:{PLAIN}password\n")
    (stage.home / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}}\n"
        f"http {{ access_log off; server {{ listen {stage.network}.9:7781; {location} }} }}"
    )
    stage.start("nginx", "-p", stage.home, "-c", "nginx.conf", "-e", "stderr", log="nginx")
    wait("nginx listens", (stage.home / "nginx.pid").exists)

    page = stage.new_page(http_credentials={"username": "night-shift", "password": "password"})
    page.set_extra_http_headers({"X-Forwarded-User": "somebody-else"})
    page.goto(f"http://{stage.network}.9:7781/#/jobs/shop%2Fimport-catalogue")
    page.get_by_role("button", name="Pause").click()
    page.locator("dialog").get_by_role("button", name="Pause").click()
    expect(page.locator(".changes")).to_contain_text("by token proxy (night-shift)")

    stage.onecron("resume", "shop/import-catalogue")
    expect(page.get_by_role("button", name="Pause")).to_be_visible(timeout=20_000)
    page.close()


def it_says_when_the_majority_or_the_node_is_gone(stage: Stage, token: str) -> None:
    page = stage.signed_in(token)
    for node in (2, 3):
        stage.nodes[node].send_signal(signal.SIGKILL)
    expect(page.locator("#warning")).to_contain_text("No job can start", timeout=45_000)
    expect(page.locator("#cluster-verdict")).to_contain_text("No majority")

    stage.nodes[1].send_signal(signal.SIGKILL)
    expect(page.locator("#warning")).to_contain_text("may be out of date")
