"""The process that makes a sweep's runs. It forks for each, so every run begins as it would under `parlons run`.

Each `Order` on its stdin is answered with the run's exit status. It and its run end as soon as stdin closes.
"""

import atexit
import gc
import importlib
import os
import pickle
import sys
import sysconfig
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from pydantic import BaseModel

from parlons.errors import AgentFailed, UsageError
from parlons.output import flush_open_files, log_to_stderr, printable
from parlons.running import carry_out
from parlons.scenario.file import bundled_scenarios
from parlons.scenario.modules import modules_of
from parlons.scenario.plan import make_plan
from parlons.scenario.record import noise_in, record_of
from parlons.scenario.sources import changes_to, digest_of, read_ahead
from parlons.trace.reader import Trace
from parlons.trace.sheets import write_metrics

from .orders import CHANGED, OUTPUT, Order
from .outcome import METRICS, OUTCOME, Outcome, curves_of
from .reads import Reads

_IMPORTS = "imports.txt"
_INSTALLED = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[1]))


def main() -> None:
    orders, answers = os.fdopen(os.dup(0), "rb"), os.dup(1)
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    gc.disable()  # this process only imports
    _build_models(BaseModel)
    bundled_scenarios()
    with suppress(EOFError, BrokenPipeError):
        while True:
            order: Order = pickle.load(orders)
            read_ahead(order.paths, order.versions)
            gc.freeze()  # or the run's collector would touch, and so copy, all of this process's memory
            if not hasattr(os, "fork") or not (child := os.fork()):
                _be_the_run(order, orders.fileno())
            os.write(answers, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            _import_what_it_needed(order.folder / _IMPORTS)


def _build_models(base: type[BaseModel]) -> None:
    """The platform's are built at their first use, which would be in every run."""
    for model in base.__subclasses__():
        model.model_rebuild(raise_errors=False)
        _build_models(model)


def _import_what_it_needed(file: Path) -> None:
    """Installed packages, for the next run. The scenario's own modules are imported by each run anew."""
    with suppress(OSError):
        names = file.read_text("utf-8").split()
        file.unlink()
        for name in names:
            with suppress(Exception):
                importlib.import_module(name)


def _be_the_run(order: Order, line: int) -> NoReturn:
    try:
        threading.Thread(target=lambda: os.read(line, 1) or os._exit(1), daemon=True).start()
        output = os.open(order.folder / OUTPUT, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        for stream in (1, 2):
            os.dup2(output, stream)
        os.chdir(order.home)
        sys.path[:] = [*order.search_path, *sys.path]
        if "numpy.random" in sys.modules:  # Python does this for `random`
            sys.modules["numpy.random"].seed()
        log_to_stderr()
        gc.enable()
        before, environment, reads = set(sys.modules), dict(os.environ), Reads()
        outcome = _outcome_of(order)
        new = {
            name: str(vars(it).get("__file__")) for name, it in sys.modules.copy().items() if it and name not in before
        }
        inside, outside = (order.project, order.home), (*_INSTALLED, f"{order.folder.parent}{os.sep}")
        outcome.read_files = reads.digests(new.values(), order.project, inside, outside)
        atexit._run_exitfuncs()
        flush_open_files()
        # Once more, since an agent may have imported or read a file late.
        _stop_at(order, changes_to(order.digests, {name: digest_of(path) for name, path in order.paths.items()}))
        if os.environ == environment:  # or it may have set up a package before it imported that
            (order.folder / _IMPORTS).write_text(" ".join(it for it in new if new[it].startswith(_INSTALLED)), "utf-8")
        outcome.write(order.folder / OUTCOME)
        os._exit(0)
    except BaseException:
        print(printable(traceback.format_exc()), file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def _stop_at(order: Order, changes: list[str]) -> None:
    if changes:
        (order.folder / CHANGED).write_text(", ".join(changes), "utf-8")
        os._exit(1)


def _outcome_of(order: Order) -> Outcome:
    try:
        options = pickle.loads(order.options)
        plan = make_plan(noise_in(options), scenario=order.scenario, seed=order.seed, **options)
        with modules_of(plan.scenario, plan.home).in_use():
            record = record_of(plan, order.folder, varied=order.columns).model_copy(update=order.recorded)
            _stop_at(order, changes_to(order.digests | order.versions, record.files | record.versions))
            ending = carry_out(plan, order.folder, record)
    except (UsageError, AgentFailed) as error:
        return Outcome(error=printable(str(error)))
    if ending.failure:
        return Outcome(error=printable(ending.failure))
    with Trace(order.folder) as trace:
        with (order.folder / METRICS).open("w", encoding="utf-8", newline="") as file:
            write_metrics(file, trace, order.columns)
        outcome = Outcome(results=ending.results, curves=curves_of(trace))
        outcome.metrics_bytes = (order.folder / METRICS).stat().st_size
        if calendar := trace.calendar():
            outcome.epoch = calendar.epoch
            outcome.zone = str(calendar.zone)
        return outcome


if __name__ == "__main__":
    main()
