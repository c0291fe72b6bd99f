"""What Python programmers do every day also works in and around an agent. This module postpones its annotations."""

from __future__ import annotations

import asyncio
import functools
import json
import os
import pty
import select
import subprocess
import sys
import textwrap
from datetime import date
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import nbformat
import pytest
from nbclient import NotebookClient
from pydantic import BaseModel

import parlons
from parlons import Agent, Message, ScenarioError, action, on, variable
from parlons.testing import Simulation
from support.shell import CHECKOUT, sh

if TYPE_CHECKING:
    from collections.abc import Sequence


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_app(run, top="", folder="."):
    """A scenario with the agent `it`, whose `run` is that line."""
    Path(folder).mkdir(exist_ok=True)
    code = f"from parlons import *\n{textwrap.dedent(top)}\nclass It(Agent):\n    async def run(self):\n        {run}\n"
    Path(folder, "app.py").write_text(code, "utf-8")
    Path(folder, "s.toml").write_text('[agents.it]\nclass = "app:It"\n')


def python(script):
    return sh(sys.executable, "-c", "import parlons\n" + textwrap.dedent(script)).stdout.split()


# Notebooks


def test_a_jupyter_kernel_runs_the_example_notebook(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    notebook = nbformat.read(CHECKOUT / "examples" / "notebook.ipynb", as_version=4)
    NotebookClient(notebook, timeout=120).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [output.data["text/plain"] for output in outputs if output.output_type == "execute_result"]
    assert shown == ["['fill']", "('tea', 90.0)", "[30, 60]", "{'cafe': 40}"]


@pytest.mark.parametrize("clock", ["virtual", "real"])
def test_an_interrupt_stops_a_run_in_a_loop_and_the_loop_goes_on(clock):
    write_app("signal.raise_signal(signal.SIGINT); await self.sleep(3600)", top="import signal")
    script = f"""
        import asyncio

        async def cell():
            try:
                parlons.run("s.toml", clock="{clock}")
            except KeyboardInterrupt:
                print(await asyncio.create_task(asyncio.sleep(0.001, "interrupted")))

        asyncio.new_event_loop().run_until_complete(cell())
    """
    assert python(script) == ["interrupted"]


def test_a_simulation_leaves_its_callers_task_as_it_was():
    async def cell():
        task = asyncio.current_task()
        with Simulation({"it": Agent()}) as system:
            system.advance(5)
            system.close()
        return asyncio.current_task() is task

    assert asyncio.run(cell())


# Modules


@pytest.mark.parametrize(
    ("top", "run", "file"),
    [
        ("from helpers import WORD", "return WORD", "helpers.py"),
        ("from lib.words import WORD", "return WORD", "lib/words.py"),
        ("", "from lib.words import WORD; return WORD", "lib/words.py"),
    ],
    ids=["a module", "a package", "imported late"],
)
def test_scenarios_keep_their_own_modules_and_use_them_as_edited(top, run, file):
    for town in ("oslo", "rome"):
        write_app(run, top, town)
        Path(town, "lib").mkdir()
        Path(town, file).write_text(f"WORD = {town!r}")

    def words():
        return [parlons.run(f"{town}/s.toml").results["it"] for town in ("oslo", "rome")]

    assert words() == words() == ["oslo", "rome"]
    Path("oslo", file).write_text("WORD = 'bern'")
    assert words() == ["bern", "rome"]


def test_two_open_simulations_keep_their_own_modules():
    for town in ("oslo", "rome"):
        write_app("await self.sleep(1); import helpers; return helpers.WORD", folder=town)
        Path(town, "helpers.py").write_text(f"WORD = {town!r}")
    with Simulation("oslo/s.toml") as oslo, Simulation("rome/s.toml") as rome:
        assert (oslo.finish(), rome.finish()) == ({"it": "oslo"}, {"it": "rome"})


def test_a_module_that_the_program_imported_is_the_scenarios_too():
    write_app("return WORD", top="WORD = 'plain'")
    write_app("return 'other'", folder="other")
    script = """
        import app
        app.WORD = "patched"
        for scenario in ("s.toml", "other/s.toml", "s.toml"):
            print(parlons.run(scenario).results["it"])
    """
    assert python(script) == ["patched", "other", "patched"]


def test_a_file_named_like_a_standard_module_is_used_as_edited_and_hides_nothing():
    for word in ("one", "two"):
        write_app(f"return {word!r}")
        Path("app.py").replace("json.py")
        Path("s.toml").write_text('[agents.it]\nclass = "json:It"\n')
        assert parlons.run("s.toml").results == {"it": word}
    assert sys.modules["json"] is json


def test_a_variable_survives_a_restart_with_the_class_as_edited():
    code = """
        import enum
        from parlons import Agent, variable

        class Mood(enum.Enum):
            calm = {}

        class It(Agent):
            moods: list = variable([])

            async def run(self):
                self.moods.append(Mood.calm)
                return [mood is Mood.calm for mood in self.moods]
    """
    write_app("pass")
    for value in (1, 2):
        Path("app.py").write_text(textwrap.dedent(code.format(value)))
        with Simulation("s.toml") as system:
            system.finish()
            system.crash("it")
            system.restart("it")
            assert system.finish() == {"it": [True, True]}


# Annotations and decorators


def make_scales():
    class Parcel(BaseModel):
        kilos: float

    class Scales(Agent):
        class Unit(Enum):
            kilos = "kg"

        Side = Literal["left", "right"]
        unit: Unit = Unit.kilos
        date: date | None = None
        parcels: list[Parcel] = []

        @action
        def list(self, parcels: list[Parcel], side: Side) -> Sequence[float]:
            return [parcel.kilos for parcel in (*self.parcels, *parcels)]

    return Scales


def test_annotations_name_the_types_of_their_function_and_class():
    class Heir(make_scales()):
        pass

    with Simulation({"it": Heir(unit="kg", date="2020-02-02", parcels=[{"kilos": 1}])}) as system:
        assert system["it"].date == date(2020, 2, 2)
        assert [order.args for order in system.what_order("it")] == [{"side": "left"}, {"side": "right"}]
        assert system.request("it", "list", {"parcels": [{"kilos": 2.5}], "side": "left"}) == [1, 2.5]


def test_a_parameter_whose_type_is_missing_is_named():
    write_app("pass\n    @action\n    def add(self, items: 'Sequence[int]'): ...")
    with pytest.raises(ScenarioError, match=r"It\.add: the annotation of items .* 'Sequence' is not defined"):
        parlons.run("s.toml")


def passed_on(method):
    @functools.wraps(method)
    def wrapper(*args, **kwargs):
        return method(*args, **kwargs)

    return wrapper


def test_actions_and_handlers_work_under_decorators():
    class Tray(BaseModel):
        loaves: int

    class Oven(Agent):
        baked: int = variable(0)

        @passed_on
        @action
        @passed_on
        async def bake(self, loaves: int) -> int:
            await self.send(Message(performative="inform", receiver=self.name, content=Tray(loaves=loaves)))
            return loaves

        @on("inform")
        @passed_on
        async def count(self, tray: Tray) -> Sequence[int]:
            await self.sleep(1)
            self.baked += tray.loaves

        @action
        @functools.cache  # noqa: B019
        def price(self, loaves: int) -> int:
            return 3 * loaves

    with Simulation({"oven": Oven()}) as system:
        assert system.request("oven", "bake", {"loaves": 2}) == 2
        assert system.request("oven", "price", {"loaves": "2"}) == 6
        system.advance(2)
        assert system["oven"].baked == 2


def test_a_decorator_that_hides_the_arguments_is_told_what_to_do():
    with pytest.raises(TypeError, match=r"functools\.wraps"):

        class Oven(Agent):
            bake = action(lambda self, *args: None)


# Logs, files and exit


@pytest.mark.slow
def test_the_users_logging_takes_the_place_of_the_commands():
    run = "logging.getLogger('pump').info('on'); self.log.info('hot')"
    write_app(run, top="import logging")
    assert sh("parlons", "run", "s.toml").stderr == "it: hot\n"
    write_app(run, top="import logging; logging.basicConfig(level='INFO', format='> %(message)s')")
    assert sh("parlons", "run", "s.toml").stderr == "> on\n> hot\n"


def test_a_wrong_call_of_the_log_does_not_fail_the_agent():
    write_app("self.log.info('%d', 'many')")
    assert "Logging error" in sh("parlons", "run", "s.toml").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("then", "status"),
    [("pass", 0), ("1 / 0", 1), ("self.spawn(self.offload(time.sleep, 3600)); await self.sleep(0.01); 1 / 0", 1)],
    ids=["a result", "a failure", "a thread that goes on"],
)
def test_an_agents_process_flushes_its_files_and_runs_its_exit_hooks(broker, then, status):
    top = """
        import atexit, pathlib, time
        FILE = open("module.txt", "a")
    """
    hook = "atexit.register(pathlib.Path('hook.txt').write_text, 'kept')"
    write_app(f"FILE.write('kept'); self.file = open('own.txt', 'w'); self.file.write('kept'); {hook}; {then}", top)
    sh("parlons", "run", "s.toml", "--broker", broker, status=status)
    assert [Path(f"{name}.txt").read_text() for name in ("module", "own", "hook")] == ["kept"] * 3


def test_a_simulated_agents_open_file_is_flushed():
    write_app("self.file = open('own.txt', 'w'); self.file.write('kept')")
    sh("parlons", "run", "s.toml")
    assert Path("own.txt").read_text() == "kept"


# Terminals and pipes


def screen_until(terminal, text):
    shown = b""
    while text not in shown:
        assert select.select([terminal], [], [], 60)[0], shown
        shown += os.read(terminal, 4096)
    return shown


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["breakpoint()", "import pdb; pdb.set_trace()", "print(eval(input('(Pdb) ')))"])
def test_the_progress_bars_end_before_a_prompt(stop):
    write_app(f"amount = 21; {stop}; return 2 * amount")
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "PYTHONBREAKPOINT": ""}
    with subprocess.Popen(["parlons", "run", "s.toml"], stdin=theirs, stdout=theirs, stderr=theirs, env=env) as run:
        try:
            shown = screen_until(ours, b"(Pdb) ")
            assert shown.endswith(b"(Pdb) ")
            assert b"\x1b[?25h" in shown, "the bars give the cursor back when they end"
            os.write(ours, b"amount * 1001\n")
            screen_until(ours, b"21021")
            os.write(ours, b"continue\n")
            screen_until(ours, b"it: 42")
            assert run.wait(60) == 0
        finally:
            run.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.slow
def test_output_is_escaped_where_its_encoding_falls_short():
    write_app("print('→'); await self.what_order('it'); return 'é → 🙂'")
    env = {"PYTHONIOENCODING": "ascii"}
    assert json.loads(sh("parlons", "run", "s.toml", "--json", env=env).stdout)["results"] == {"it": "é → 🙂"}
    assert "\\u2192" in sh("parlons", "run", "s.toml", env=env).stdout
    assert "what-order" in sh("parlons", "trace", env=env).stdout
