"""How long mail stands still when one node of `parlons compose --brokers 3` dies. Needs Docker.

One agent asks another to count, one request at a time. Each node in turn is killed, or with `--silently` frozen, so
that it closes no connection. It is brought back before the next one dies.
"""

import argparse
import itertools
import json
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NODES = ("broker", "broker-2", "broker-3")
SCENARIO = '[agents.asker]\nclass = "counting:Asker"\n[agents.counter]\nclass = "counting:Counter"\n'
AGENTS = """
import time
from parlons import Agent, action, variable

class Counter(Agent):
    count: int = variable(0)

    @action
    def add(self) -> int:
        self.count += 1
        return self.count

class Asker(Agent):
    async def run(self):
        for expected in range(await self.request("counter", "add") + 1, 10**9):
            assert await self.request("counter", "add", timeout=600) == expected
            print("answered", time.time(), flush=True)
            await self.sleep(0.02)
"""


def answers(compose: list[str]) -> list[float]:
    lines = run(*compose, "logs", "--no-log-prefix", "asker").splitlines()
    if failure := next((line for line in lines if " failed" in line), None):
        sys.exit(failure)
    return [float(line.split()[1]) for line in lines if line.startswith("answered")]


def longest_gap(compose: list[str], since: float, watch_for: float) -> float:
    """Watches for at least that long, and until answers come again."""
    while not (times := [at for at in answers(compose) if at > since]) or times[-1] < since + watch_for:
        if time.time() > since + 120:
            sys.exit(f"no mail flows:\n{run(*compose, 'logs', '--tail', '15')}")
        time.sleep(2)
    return max(later - earlier for earlier, later in itertools.pairwise([since, *times]))


def run(*command: str, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)}:\n{done.stdout}{done.stderr}")
    return done.stdout


def measure(compose: list[str], nodes: list[str], silently: bool) -> None:
    run(*compose, "up", "--detach", "recorder", "asker", "counter")
    longest_gap(compose, time.time(), 1)
    for node in nodes:
        container, died = run(*compose, "ps", "--quiet", node).strip(), time.time()
        run("docker", "pause" if silently else "kill", container)
        down = longest_gap(compose, died, 25 if silently else 8)
        count = json.loads(run(*compose, "run", "--rm", "cli", "ask", "counter", "query", "count"))
        revived = time.time()
        if silently:
            run("docker", "kill", container)
        run(*compose, "up", "--detach", "--wait", node)
        back = longest_gap(compose, revived, time.time() - revived + 3)
        print(f"{node}: stood still for {down:.1f} s, and {back:.1f} s as it came back; count {count:,}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--silently", action="store_true")
    parser.add_argument("--nodes", nargs="+", choices=NODES, default=NODES)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, name = Path(scratch), f"parlons-cluster-{secrets.token_hex(3)}"
        (folder / "counting.py").write_text(AGENTS)
        (folder / "scenario.toml").write_text(SCENARIO)
        run(sys.executable, "-m", "parlons", "compose", "scenario.toml", "--brokers", "3", "--name", name, cwd=folder)
        compose = ["docker", "compose", "--project-directory", scratch]
        try:
            measure(compose, options.nodes, options.silently)
        finally:
            run(*compose, "down", "--volumes", "--timeout", "1")
            subprocess.run(["docker", "image", "rm", "--no-prune", f"{name}:local"], capture_output=True)


if __name__ == "__main__":
    main()
