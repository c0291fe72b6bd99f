"""Two studies in Parlons and in mango, in turn: the time of the whole command, and the lines that each takes.

python benchmarks/studies.py
python benchmarks/studies.py --rounds 1 --studies gossip
"""

import argparse
import io
import json
import math
import os
import subprocess
import sys
import time
import tokenize
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from harness import scratch
from messaging.environments import python_for

from parlons.scenario.file import bundled_scenarios
from parlons_agents.street import agents

HERE = Path(__file__).resolve().parent / "studying"
STREET = bundled_scenarios()["street"]


class Study(NamedTuple):
    scenario: Path
    code: Path
    in_mango: list[Path]
    """Its script, and that one's arguments."""


STUDIES = {
    "street": Study(STREET, Path(agents.__file__), [HERE / "street_mango.py", STREET.with_suffix(".csv")]),
    "gossip": Study(HERE / "gossip.toml", HERE / "gossip.py", [HERE / "gossip_mango.py"]),
}


def parlons_results(study: Study, *more: str) -> tuple[float, Any]:
    return timed(
        [sys.executable, "-m", "parlons", "run", study.scenario, "--trace", "light", "--json", *more], sys.path
    )


def mangos_results(study: Study) -> tuple[float, Any]:
    return timed([python_for("mango"), *study.in_mango], [str(Path(agents.__file__).parent)])


def timed(command: list[Any], import_path: list[str]) -> tuple[float, Any]:
    """Seconds, and the results."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(import_path)}
    with scratch() as folder:
        began = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, check=True)
        return time.perf_counter() - began, json.loads(done.stdout)["results"]


def agree(one: Any, other: Any) -> bool:
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(agree(one[key], other[key]) for key in one)
    return math.isclose(one, other, rel_tol=1e-9)


def lines(*files: Path) -> int:
    """Without blank lines, comments and docstrings. TOML splits into tokens as Python does."""
    count = 0
    for file in files:
        tokens = tokenize.generate_tokens(io.StringIO(file.read_text()).readline)
        count += len({token.start[0] for token in tokens if token.type in (tokenize.NAME, tokenize.OP)})
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES), help="default: both")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    options = parser.parse_args()
    print("| Study | Parlons, light trace | mango | Times as fast | Lines | mango's lines |\n|---|---|---|---|---|---|")
    for name in options.studies:
        study, ours, theirs = STUDIES[name], [], []
        for _ in range(options.rounds):
            own, results = parlons_results(study)
            peers, peers_results = mangos_results(study)
            if not agree(results, peers_results):
                sys.exit(f"{name} gives other results in mango: {peers_results!s:.200}, not {results!s:.200}")
            ours.append(own)
            theirs.append(peers)
        ratio = median(peers / own for own, peers in zip(ours, theirs, strict=True))
        sizes = f"{lines(study.scenario, study.code)} | {lines(study.in_mango[0])}"
        print(f"| {name} | {median(ours):.2f} s | {median(theirs):.2f} s | {ratio:.2f} | {sizes} |")


if __name__ == "__main__":
    main()
