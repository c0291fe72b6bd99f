"""Which tests `make test` leaves to `make test-all`, beside those that are marked `slow`."""

from support.shell import CHECKOUT

RULES = [line for line in (CHECKOUT / "tests/slow.txt").read_text().splitlines() if line and not line.startswith("#")]


def is_slow(item):
    if item.get_closest_marker("docker") or "own_node" in item.fixturenames:
        return True
    name = item.nodeid.removeprefix("tests/")
    matching = [rule for rule in RULES if name.startswith(rule.removeprefix("!"))]
    return bool(matching) and not matching[-1].startswith("!")
