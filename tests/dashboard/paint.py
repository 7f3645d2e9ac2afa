"""Times the dashboard's pages with 500 and with 100,000 jobs. Arguments: the onecron program, and the example `month`.

Each time is from the start of a load, with nothing in the browser's cache, to the frame that has the page's content.
"""

import statistics
import sys
from pathlib import Path

from playwright.sync_api import Page
from stage import Stage, staged

PAGES = {
    "The overview": ("#/", ".attention"),
    "The overview, with what runs next": ("#/", ".minutes"),
    "The grid of jobs": ("#/jobs", ".grid"),
    "A search": ("#/jobs?text=send-invoices", ".grid"),
    "The jobs by next firing": ("#/jobs?sort=next", ".grid"),
    "A job, with its output": ("#/jobs/backup-orders-db", "#output:not(:empty)"),
    "The coming 24 hours": ("#/upcoming", ".minutes"),
}

PAINTED = """sign => new Promise(resolve => {
    const look = () => document.querySelector(sign) ? setTimeout(() => resolve(performance.now())) : wait();
    const wait = () => requestAnimationFrame(look);
    wait();
})"""


def load(page: Page, url: str, sign: str) -> float:
    page.goto("about:blank")
    page.goto(url, wait_until="commit")
    return float(page.evaluate(PAINTED, sign))


def measure(stage: Stage, page: Page) -> list[str]:
    figures = []
    for address, sign in PAGES.values():
        times = [load(page, stage.url + address, sign) for _ in range(5)]
        figures.append(f"{statistics.median(times):.0f} ms (first {times[0]:.0f})")
    return figures


def main() -> None:
    with staged(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()) as stage:
        page = stage.signed_in(stage.token("reader", "read"))
        small = measure(stage, page)

        # 40,320 different schedules, of which none falls due while this runs.
        page.goto("about:blank")
        lines = (f"0 {n % 60} {n // 60 % 24} {n // 1440 % 28 + 1} * ? 2099 export {n}\n" for n in range(99_500))
        stage.onecron("apply", "-", "--as", "many", given="".join(lines))
        # Meanwhile all three nodes plan the new jobs, on the cores that the browser needs.
        page.wait_for_timeout(15_000)
        large = measure(stage, page)

    print("| Page | 500 jobs | 100,000 jobs |\n|---|---|---|")
    for name, *figures in zip(PAGES, small, large, strict=True):
        print(f"| {name} | {' | '.join(figures)} |")


if __name__ == "__main__":
    main()
