"""The tile world: steps a second, what the methods earn on fresh seeds, and two workers against one.

python benchmarks/tiles.py [speed] [gated] [remembering] [auto] [wolf] [workers] [--broker URL] [--seeds N]
"""

import argparse
import json
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from parlons.deploy.local import local_node
from parlons_agents.behaviours import Combined, Player, evaluate, finish
from parlons_agents.tiles.env import TileWorldEnv
from parlons_agents.tiles.recipes import learn_basics, measure, outcome_of, train
from parlons_agents.tiles.runs import TRAINING_SCENES, Run
from parlons_agents.tiles.scene import Scene
from parlons_agents.tiles.world import BODY, new_world

SCENES = [Scene(1, 1), Scene(2, 2), Scene(3, 3), Scene(5, 5, 8), Scene(10, 10, 12), Scene(2, 2, 256)]


def rate(do: Callable[[int], object], steps: int) -> float:
    """Steps per second of processor time, once compiled: the best of three."""
    do(1)
    seconds = []
    for _ in range(3):
        start = time.process_time()
        do(steps)
        seconds.append(time.process_time() - start)
    return steps / min(seconds)


def speed() -> None:
    runs = [Run(method=method, training_steps=2_000_000) for method in ("gated", "remembering")]
    six = Combined(BODY, finish(learn_basics(Run())), 6, (2, 0))
    policies = [finish(train(run)) for run in runs]
    print("Million steps a second of processor time")
    print("| Scene | Size | Combination 6 | gated, playing | training | remembering, playing | training |")
    for scene in SCENES:
        steps = 4000 * max(5, 200 // len(scene.objects) ** 2)
        rates = [rate(Player(six, new_world(scene)).play, 1_000_000)]
        for run, policy in zip(runs, policies, strict=True):
            there = run.but(training_scenes=[str(scene)], training_size=scene.size)
            rates.append(rate(Player(policy, new_world(scene)).play, 5 * steps))
            rates.append(rate(lambda count, run=there: finish(train(run.but(training_steps=count))), steps))
        print(f"| {scene} | {scene.size} | " + " | ".join(f"{each / 1e6:.2g}" for each in rates) + " |", flush=True)
    env = TileWorldEnv("2+2")
    stepping = rate(lambda count: [env.step(step & 3) for step in range(count)], 100_000)
    print(f"Gymnasium, 2+2: {stepping:,.0f} steps a second")


def earnings(seeds: range, *designs: dict[str, object]) -> None:
    scenes = [*map(Scene.parse, [*TRAINING_SCENES, "4+4"]), Scene(2, 2, 8), Scene(10, 10, 12)]
    print(f"Reward per 1,000 steps, mean (lowest) of seeds {seeds[0]} to {seeds[-1]}")
    print("| Settings | " + " | ".join(f"{scene} at {scene.size}" for scene in scenes) + " | Processor time |")
    for design in designs:
        rows, seconds = [], []
        for run in (Run(seed=seed).but(**design) for seed in seeds):
            start = time.process_time()
            policy = finish(train(run))
            seconds.append(time.process_time() - start)
            rows.append([finish(measure(run, policy, scene)) for scene in scenes])
            for found in outcome_of(policy, {}).behaviours:
                print(f"  seed {run.seed}: {found}", flush=True)
        cells = [f"{statistics.fmean(each):.1f} ({min(each):.1f})" for each in zip(*rows, strict=True)]
        print(f"| {design} | " + " | ".join(cells) + f" | at most {max(seconds):.0f} s |", flush=True)


def wolf(seeds: range) -> None:
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "wolf_and_sheep.py"))
    flocks = (1, 2, 27)
    print(f"The wolf's reward per 1,000 steps, mean (lowest) of seeds {seeds[0]} to {seeds[-1]}")
    print("| Behaviours | " + " | ".join(f"{sheep} sheep" for sheep in flocks) + " |")
    for name, behaviours in example["DESIGNS"].items():
        rows = []
        for seed in seeds:
            policy = example["learn"](behaviours, seed)
            rows.append([1000 * finish(evaluate(policy, example["Path"](sheep, seed), 30_000)) for sheep in flocks])
        cells = [f"{statistics.fmean(each):.0f} ({min(each):.0f})" for each in zip(*rows, strict=True)]
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


def workers(broker: str | None) -> None:
    if broker is None:
        with local_node() as node:
            return workers(node.url)

    def timed(count: int, repeats: int) -> tuple[float, object]:
        settings = [f"worker.count={count}", "experimenter.method=6", f"experimenter.repeats={repeats}"]
        command = [str(Path(sys.executable).with_name("parlons")), "run", "tiles", "--broker", broker, "--json"]
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            done = subprocess.run(
                [*command, *(f"--set={each}" for each in settings)], cwd=folder, capture_output=True, check=True
            )
            return time.perf_counter() - start, json.loads(done.stdout)["results"]["experimenter"]

    timed(1, repeats=1)  # fills numba's cache
    (one, alone), (two, shared) = timed(1, repeats=20), timed(2, repeats=20)
    print(
        f"100 runs of combination 6 over RabbitMQ, start-up included: {one:.1f} s with one worker, {two:.1f} s with two"
    )
    print(f"{one / two:.2f} times as fast; the results are {'the same' if alone == shared else 'DIFFERENT'}")
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed", "gated", "workers"], help="those named above")
    parser.add_argument("--broker", help="by default, a throw-away RabbitMQ")
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    fresh = range(1000, 1000 + options.seeds)
    parts = {
        "speed": speed,
        "gated": lambda: earnings(fresh, {"method": "gated"}, {"method": "gated", "last_action": False}),
        "remembering": lambda: earnings(fresh, {"method": "remembering"}),
        "auto": lambda: earnings(fresh, *({"method": each, "competing": "auto"} for each in ("gated", "remembering"))),
        "wolf": lambda: wolf(fresh),
        "workers": lambda: workers(options.broker),
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    for part in options.parts:
        parts[part]()
