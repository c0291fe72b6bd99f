"""Times sweeps, and the console's views of a population.

python benchmarks/sweeps.py sweep [DAYS]             3 settings by 20 seeds of `street`, on one core and on two
python benchmarks/sweeps.py overhead                 what a sweep adds to each run
python benchmarks/sweeps.py console HOMES DAYS DIR   each view in Chromium, with screenshots of both themes in DIR
"""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from random import Random

from harness import scratch

import parlons

BATTERIES = (0, 5, 10)
NOON = "since=39600&until=46800"
VIEWS = {
    "folded lanes": ("", ".row .bundle"),
    "zoomed lanes": (NOON, ".row .bundle"),
    "a tag that is absent": ("tag=day%3D9", ".status:text('No message matches.')"),
    "table and history": ("view=populations", ".history .chart"),
    "sorted table, another history": ("view=populations&sort=-bill&variable=bill", "svg[aria-label=bill]"),
    "the same, zoomed": (f"view=populations&sort=-need&variable=need&{NOON}", "svg[aria-label=need]"),
    "network": ("view=network&network=street", "circle.shaded"),
    "network at noon": ("view=network&network=street&colour=need&at=43200", ".options :text('12:00')"),
    "who talks to whom": ("view=network&network=*&colour=bill", "circle.shaded"),
    "an agent's settings and history": ("view=agents&name=home_7&variable=bill", ".changes tbody tr"),
    "metrics": ("view=metrics", ".chart"),
}
_GO = "query => { history.pushState(null, '', '?' + query); dispatchEvent(new PopStateEvent('popstate')); }"
_PAINTED = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def sweep_on(cores: int, folder: Path, days: str, seeds: int = 20) -> float:
    """The whole command's seconds."""
    command = ["parlons", "sweep", "street", "--vary", f"home.battery_kwh={','.join(map(str, BATTERIES))}"]
    command += ["--seeds", f"1..{seeds}", "--set", f"market.days={days}", "--out", str(folder)]
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, preexec_fn=lambda: os.sched_setaffinity(0, allowed))
    return time.perf_counter() - began


def time_the_sweep(days: str = "7") -> None:
    with scratch() as folder:
        one, two = (sweep_on(cores, folder / str(cores), days) for cores in (1, 2))
        assert len({(folder / cores / "results.csv").read_text() for cores in "12"}) == 1
    print(f"60 runs: {one:.1f} s on one core, {two:.1f} s on two, which is {one / two:.2f} times as fast")


def time_the_overhead(days: str = "0.5") -> None:
    """On one core, against a plain loop over `parlons.run` in a process that has imported everything."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    with scratch() as folder:
        few, all_ = sweep_on(1, folder / "few", days, seeds=2), sweep_on(1, folder / "all", days)
    parlons.run("street", set={"market.days": days}, trace="light")
    began = time.perf_counter()
    for battery in BATTERIES:
        for seed in range(1, 21):
            parlons.run("street", seed=seed, set={"market.days": days, "home.battery_kwh": battery}, trace="light")
    alone = (time.perf_counter() - began) / 60
    further = (all_ - few) / 54
    print(f"a run alone: {alone * 1000:.0f} ms; each further run of a sweep adds {(further - alone) * 1000:.0f} ms")
    print(f"with the command's start, its tables and its plot shared among 60: {(all_ / 60 - alone) * 1000:.0f} ms")


def time_the_console(homes: str, days: str, where: str) -> None:
    from playwright.sync_api import sync_playwright

    folder = Path(where).absolute()
    if not (folder / "run").exists():
        folder.mkdir(parents=True, exist_ok=True)
        chance = Random(0)
        rows = [
            f"{chance.uniform(5, 15):.1f},{chance.choice([0, 3, 6])},{chance.choice([0, 5, 10])}"
            for _ in range(int(homes))
        ]
        (folder / "homes.csv").write_text("\n".join(["daily_kwh,solar_kw,battery_kwh", *rows]))
        parlons.run("street", set={"home.each": str(folder / "homes.csv"), "market.days": days}, out=folder / "run")
    with subprocess.Popen(
        ["parlons", "console", "--port", "0", folder / "run"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            link = re.search(r"http\S+", server.stdout.readline())[0]
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                _visit(browser.new_page(viewport={"width": 1366, "height": 768}, bypass_csp=True), link, folder)
        finally:
            server.terminate()


def _visit(page, link: str, folder: Path) -> None:
    page.on("pageerror", print)
    page.goto(link.replace("#", "static/icon.svg#"))  # neither the browser's start nor the server's is timed
    for name, (query, sign) in VIEWS.items():
        if query:
            page.evaluate(_GO, "view=problems")
            page.wait_for_selector("h2:text('What went wrong')")
        began = time.perf_counter()
        page.evaluate(_GO, query) if query else page.goto(link)
        while not page.locator(sign).count() or page.get_by_text("Still counting").count():
            assert time.perf_counter() - began < 30, f"{name}: {page.locator('#trouble').text_content()}"
            time.sleep(0.03)
        page.evaluate(_PAINTED)
        print(f"{name:<34}{time.perf_counter() - began:5.2f} s")
        for theme in ("dark", "light"):
            page.emulate_media(color_scheme=theme)
            page.screenshot(path=folder / f"{re.sub(r'[^a-z]+', '-', name)}-{theme}.png")


if __name__ == "__main__":
    {"sweep": time_the_sweep, "overhead": time_the_overhead, "console": time_the_console}[sys.argv[1]](*sys.argv[2:])
