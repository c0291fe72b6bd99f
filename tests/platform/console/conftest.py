import os
import re
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import pytest

import parlons
from support.shell import CHECKOUT
from support.traced import SCENARIO


class Served(NamedTuple):
    process: subprocess.Popen
    link: str
    address: str
    port: int
    token: str

    def view(self, query):
        return f"{self.address}/?{query}#token={self.token}"


@contextmanager
def running(*command, env=None, cwd=None):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PARLONS_")}
    paths = os.pathsep.join(filter(None, [str(CHECKOUT / "tests"), inherited.get("PYTHONPATH")]))
    environment = inherited | {"PYTHONPATH": paths} | (env or {})
    with subprocess.Popen(
        list(map(str, command)), env=environment, cwd=cwd, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


@contextmanager
def serving(*words, **options):
    with running("parlons", "console", "--port", 0, *words, **options) as process:
        found = re.search(r"(http://\S+:(\d+))/#token=(\S+)", process.stdout.readline())
        yield Served(process, found[0], found[1], int(found[2]), found[3])


@pytest.fixture
def start():
    """`start(*command)` gives a process that ends with the test."""
    with ExitStack() as stack:
        yield lambda *command, **options: stack.enter_context(running(*command, **options))


@pytest.fixture
def serve():
    """`serve(*words)` starts `parlons console`."""
    with ExitStack() as stack:
        yield lambda *words, **options: stack.enter_context(serving(*words, **options))


@pytest.fixture(scope="module")
def serve_for_a_module():
    with ExitStack() as stack:
        yield lambda *words: stack.enter_context(serving(*words))


@pytest.fixture(scope="session")
def kitchen(tmp_path_factory):
    """The console of a finished simulation."""
    folder = tmp_path_factory.mktemp("kitchen")
    (folder / "kitchen.toml").write_text(SCENARIO)
    with serving(parlons.run(folder / "kitchen.toml", out=folder / "run").folder) as served:
        yield served


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import expect, sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("no Chromium on PATH: `apt-get install chromium`")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(chromium):
    """A laptop's window. The test fails if the page raises, or asks anything of another host."""
    faults = []
    with chromium.new_context(viewport={"width": 1366, "height": 768}) as context:
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("request", lambda it: it.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(it.url))
        context.on("requestfailed", lambda it: print(it.url, it.failure))
        yield context.new_page()
    assert not faults
