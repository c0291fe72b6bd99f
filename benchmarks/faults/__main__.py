import argparse
import json
import tempfile
from pathlib import Path

from parlons.deploy.local import local_node

from .real import run

cli = argparse.ArgumentParser(description="Add to counters while processes, the broker and the network fail.")
cli.add_argument("--requests", type=int, default=100_000)
cli.add_argument("--kills", type=int, default=25)
cli.add_argument("--broker-restarts", type=int, default=2)
cli.add_argument("--seed", type=int, default=0)
options = cli.parse_args()

with local_node() as node, tempfile.TemporaryDirectory() as folder:
    print(json.dumps(run(node, Path(folder), options.requests, options.kills, options.broker_restarts, options.seed)))
