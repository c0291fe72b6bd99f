"""The console and `parlons trace` on a trace of 2 million messages among 200 agents.

    python benchmarks/trace_scale.py [--messages N] [--keep DIR]

It needs Linux, Chromium and playwright. The trace comes from a real simulation, and is removed afterwards.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from itertools import islice, product
from pathlib import Path

from msgspec.structs import replace
from playwright.sync_api import sync_playwright

import parlons
from parlons import Agent, Failed, Message, Refused, action, variable
from parlons.trace.reader import Trace
from parlons.trace.spool import Spool
from parlons.trace.writer import TraceWriter
from parlons_protocols.envelope import sealed

AGENTS = 200
PARLONS = [sys.executable, "-m", "parlons"]
WORDS = "the a pump valve order batch sensor north south reads holds opens closes within after before limit".split()  # noqa: SIM905


class Talker(Agent):
    """Asks random peers. One request in ten is refused, and one in ten thousand fails."""

    rounds: int
    served: int = variable(0)

    @action(requires="weight < 0.9")
    def carry(self, note: str, weight: float) -> str:
        if weight < 0.0001:
            raise Failed("the note fell")
        self.served += 1
        return note

    async def run(self) -> None:
        notes = [" ".join(self.random.choices(WORDS, k=60))[:170] for _ in range(50)]
        for turn in range(self.rounds):
            self.tags["episode"] = turn // 50
            peer = f"talker_{self.random.randint(1, AGENTS)}"
            args = {"note": f"{self.random.choice(notes)} {self.name}/{turn}.", "weight": self.random.random()}
            with suppress(Refused, Failed, TimeoutError):
                await self.request(peer, "carry", args, timeout=1)
            if turn % 50 == 0:
                self.record(served=self.served)
            await self.sleep(0.1)


def simulate(folder: Path, messages: int) -> None:
    scenario = folder.with_suffix(".toml")
    rounds = messages // AGENTS // 2 + 1
    scenario.write_text(f'[agents.talker]\nclass = "trace_scale:Talker"\ncount = {AGENTS}\nrounds = {rounds}\n')
    run = parlons.run(scenario, loss=0.0001, out=folder)
    print(f"{run.messages:,} messages in {(folder / 'trace.sqlite').stat().st_size / 1e6:,.0f} MB")


def time_the_writer(folder: Path) -> None:
    """A simulation's first messages go through a spool again. The thread's processor time is counted too."""
    with Trace(folder) as trace:
        messages = [sealed(Message.model_validate(it)) for it in islice(trace.messages(), 200_000)]
    of_one_pair = [replace(it, sender="talker_1", receiver="talker_2") for it in messages]
    for light, agents, per_commit in product((False, True), (2, AGENTS), (1, 100)):
        said = messages if agents == AGENTS else of_one_pair
        commits = [said[start : start + per_commit] for start in range(0, len(said), per_commit)]
        with tempfile.TemporaryDirectory() as scratch:
            began = time.process_time()
            with closing(Spool(TraceWriter(Path(scratch), {"clock": "virtual"}, False, light))) as spool:
                for commit in commits:
                    spool.record(commit, ())
            took = (time.process_time() - began) / len(messages) * 1e6
        print(f"{'light' if light else 'full'}, {agents} agents, {per_commit} a commit: {took:.2f} µs of CPU a message")


def time_the_console(folder: Path) -> None:
    with Trace(folder) as trace:
        (last,) = trace.said("WHERE in_reply_to IS NULL ORDER BY n DESC LIMIT 1")
    # A finished run is searched from its beginning, so what is late or absent is the hard case.
    views = {
        "first view": "",
        "latest messages": "from=end",
        "agent": "agent=talker_7",
        "two agents": "agent=talker_7&agent=talker_8",
        "performative": "performative=impossible",
        "performative, absent": "performative=cfp",
        "conversation": f"conversation={last.conversation_id}",
        "outcome refused": "outcome=refused",
        "outcome failed": "outcome=failed",
        "outcome timed out": "outcome=timed out",
        "outcome, absent": "outcome=cancelled",
        "outcome open, absent": "outcome=open",
        "time, the last second": f"since={last.at - 1}",
        "episode, the last": f"episode={last.episode}",
        "text, common": "text=pump valve",
        "text, in two messages": "text=talker_7/4000.",
        "text, absent": "text=seldom heard",
        "agent and outcome": "agent=talker_7&outcome=failed",
        "text and outcome": "text=talker_7/40&outcome=done",
        "a message": f"message={last.n}",
    }
    server = subprocess.Popen([*PARLONS, "console", str(folder), "--port", "0"], stdout=subprocess.PIPE, text=True)
    try:
        address, token = re.search(r"(http\S+)#(\S+)", server.stdout.readline()).groups()
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(bypass_csp=True)
            page.set_content("<p>Chromium's own start is not timed.")
            time.sleep(3)
            print(f"{'in the browser':<28}{'answers':>9}{'complete':>10}{'server CPU':>12}")
            for name, query in views.items():
                began = time.perf_counter()
                used = _processor_time(server.pid)
                if query:
                    page.evaluate(_GO, query)
                else:
                    page.goto(f"{address}#{token}")
                page.wait_for_function(_STATUS + " !== 'Searching…'", polling=10)
                answered = time.perf_counter() - began
                page.wait_for_function(f"!{_STATUS}.startsWith('Searching')", polling=10)
                complete = time.perf_counter() - began
                used = _processor_time(server.pid) - used
                print(f"{name:<28}{answered:>7.2f} s{complete:>8.2f} s{used:>10.2f} s", flush=True)
                if not query:
                    _until_counted(page, "its counts of problems", began)
            for view, sign in (("metrics", ".chart"), ("agents", "table")):
                began = time.perf_counter()
                page.evaluate(_GO, f"view={view}")
                page.wait_for_selector(sign)
                _until_counted(page, view, began)
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]
        print(f"the server's peak memory: {int(peak) * 1024 / 1e6:.0f} MB")
    finally:
        server.terminate()
        server.wait()


_STATUS = "(document.querySelector('.status')?.textContent ?? 'Searching…')"
_GO = """async (query) => {
    const status = document.querySelector('.status');
    if (status) status.textContent = 'Searching…';
    history.pushState(null, '', '?' + query);
    dispatchEvent(new PopStateEvent('popstate'));
}"""


def _processor_time(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _until_counted(page, name: str, began: float) -> None:
    page.wait_for_selector("section")
    answered = time.perf_counter() - began
    page.wait_for_function("!document.body.textContent.includes('Still counting')", polling=50, timeout=120_000)
    print(f"{name:<28}{answered:>7.2f} s{time.perf_counter() - began:>8.2f} s", flush=True)


def time_the_command(folder: Path) -> None:
    for words in ("| head -20", "--format jsonl", "--summary", "--agent talker_7", ""):
        began = time.perf_counter()
        command = f'"$@" {words}' if words.startswith("|") else f'exec "$@" {words}'
        process = subprocess.Popen(
            ["sh", "-c", command, "sh", *PARLONS, "trace", str(folder)], stdout=subprocess.DEVNULL
        )
        peak = 0
        while os.waitpid(process.pid, os.WNOHANG)[0] == 0:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = int(found[1]) if found else peak
            time.sleep(0.02)
        memory = "" if words.startswith("|") else f"{peak * 1024 / 1e6:>6.0f} MB"
        print(f"{'parlons trace ' + words:<32}{time.perf_counter() - began:>7.1f} s{memory}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=2_000_000)
    parser.add_argument("--keep", type=Path, help="Keep the trace in this folder, or use the one that is there.")
    parser.add_argument("--only", choices=["writer", "console", "command"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch) / "run"
        if not folder.exists():
            simulate(folder, options.messages)
        for part, measure in (
            ("writer", time_the_writer),
            ("console", time_the_console),
            ("command", time_the_command),
        ):
            if options.only in (None, part):
                measure(folder)


if __name__ == "__main__":
    main()
