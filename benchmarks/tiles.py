"""The tile world: steps a second, what `gated` earns on fresh seeds, and two workers against one.

python benchmarks/tiles.py [speed] [gated] [workers] [--broker URL] [--seeds N]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from parlons.rabbit.local import local_node
from parlons_agents.behaviours import Combined, Player, finish
from parlons_agents.behaviours.decomposition import count_pairs
from parlons_agents.tiles.env import TileWorldEnv
from parlons_agents.tiles.recipes import learn_basics, measure, train
from parlons_agents.tiles.runs import PAPER_TYPES, TRAINING_SCENES, Run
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
    gated = Run(training_steps=2_000_000)
    six, policy = Combined(BODY, finish(learn_basics(gated)), 6, (2, 0)), finish(train(gated))
    types = [*gated.additive, *gated.competing]
    print("Million steps a second on one core (nanoseconds per pair)")
    print("| Scene | Size | Combination 6 | gated, playing | gated, training |\n|---|--:|--:|--:|--:|")
    for scene in SCENES:
        few, many = count_pairs(PAPER_TYPES, scene.objects), count_pairs(types, scene.objects)
        training = gated.but(training_scenes=[str(scene)], training_size=scene.size)
        steps = 4000 * max(10, 3000 // (many + 10))
        rates = [
            (rate(Player(six, new_world(scene)).play, 1_000_000), few),
            (rate(Player(policy, new_world(scene)).play, steps), many),
            (rate(lambda count, run=training: finish(train(run.but(training_steps=count))), steps), many),
        ]
        cells = " | ".join(f"{each / 1e6:.3g} ({1e9 / each / pairs:.1f})" for each, pairs in rates)
        print(f"| {scene} | {scene.size} | {cells} |")
    env = TileWorldEnv("2+2")
    stepping = rate(lambda count: [env.step(step & 3) for step in range(count)], 100_000)
    print(f"Gymnasium, 2+2: {stepping:,.0f} steps a second")


def gated(seeds: range) -> None:
    scenes = [*map(Scene.parse, [*TRAINING_SCENES, "4+4"]), Scene(2, 2, 8)]
    print(f"Reward per 1,000 steps, mean (lowest) of seeds {seeds[0]} to {seeds[-1]}")
    print("| Last action | " + " | ".join(f"{scene} at {scene.size}" for scene in scenes) + " |")
    for last_action in (True, False):
        rows = []
        for run in (Run(seed=seed).but(last_action=last_action) for seed in seeds):
            policy = finish(train(run))
            rows.append([finish(measure(run, policy, scene)) for scene in scenes])
        cells = [f"{statistics.fmean(each):.0f} ({min(each):.0f})" for each in zip(*rows, strict=True)]
        print(f"| {last_action} | " + " | ".join(cells) + " |", flush=True)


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
    parser.add_argument("parts", nargs="*", default=["speed", "gated", "workers"], help="speed, gated or workers")
    parser.add_argument("--broker", help="by default, a throw-away RabbitMQ")
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    parts = {
        "speed": speed,
        "gated": lambda: gated(range(1000, 1000 + options.seeds)),
        "workers": lambda: workers(options.broker),
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    for part in options.parts:
        parts[part]()
