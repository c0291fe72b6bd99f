import os
import secrets
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

from parlons.deploy.local import local_node
from support.brokers import any_server, need_a_local_broker

# Tests call `parlons` as a user would, and `make test` installs a RabbitMQ into the checkout.
os.environ["PATH"] = os.pathsep.join(
    [str(Path(sys.executable).parent), os.environ["PATH"], str(Path(__file__).parents[1] / ".rabbitmq" / "bin")]
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    on_a_broker = set()
    for item in items:
        # Of the tests that run both in the simulation and on a broker, the first of each file is quick on both.
        if "start" in item.fixturenames and item.get_closest_marker("broker") and not item.get_closest_marker("slow"):
            if item.path in on_a_broker:
                item.add_marker("slow")
            on_a_broker.add(item.path)
        if {"server", "own_node"} & set(item.fixturenames):
            item.add_marker("broker")
        if item.get_closest_marker("docker") or "own_node" in item.fixturenames:
            item.add_marker("slow")
        # Chromium drops its requests when a container comes or goes, so those tests never run side by side.
        takes_turns = item.get_closest_marker("docker") or item.get_closest_marker("browser")
        item.add_marker(pytest.mark.xdist_group("network" if takes_turns else item.path.stem))
    # The compose tests go last, so that the other process's broker does not come or go during the browser's either.
    items.sort(key=lambda item: item.path.parent.name == "compose")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_a_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_a_skip_in_ci((yield))


def pytest_terminal_summary(terminalreporter):
    for reason, count in Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", [])).items():
        terminalreporter.line(f"{reason} ({count} tests)", yellow=True)


def _fail_a_skip_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped under CI=true. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def server():
    """The RabbitMQ that the tests share, with its management API."""
    with any_server() as server:
        yield server


@pytest.fixture(scope="session")
def broker(server):
    """The URL of a real RabbitMQ, as its administrator."""
    return server.url


@pytest.fixture(scope="session")
def queues(server):
    """`queues(system)` lists the names of a system's queues on `broker`."""
    return partial(server.names, "queues")


@pytest.fixture
def system(server):
    """A fresh name for a system on `broker`. Its queues, exchange and accounts are removed afterwards."""
    name = f"test-{secrets.token_hex(4)}"
    yield name
    server.remove(name)


@pytest.fixture
def own_node():
    """A started RabbitMQ for this test alone: `.url`, `.stop()`, `.kill()`, and `.start()` with its data."""
    need_a_local_broker()
    with local_node() as node:
        yield node
