"""The Python files beside a scenario. One process may run several scenarios, and their files may be edited between."""

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import ClassVar

from parlons.agent import Agent
from parlons.declare.blueprint import WrongSetting
from parlons.errors import suggest

from .file import Scenario

_NEVER_REPLACED = ("__main__", "parlons", "parlons_protocols")


class Modules:
    """Those of one folder. Python has one module of each name, so the folders take turns in `sys.modules`."""

    known: ClassVar[dict[Path | None, "Modules"]] = {}
    _current: ClassVar["Modules | None"] = None

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._modules: dict[str, ModuleType] = {}
        self._sources: dict[str, bytes | None] = {}
        self._count = 0
        """How many modules Python had when they were last looked through."""
        self._is_on_users_path = any(Path(entry).resolve() == folder for entry in sys.path)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within the block, `import` finds this folder's modules."""
        if self.folder and (Modules._current is not self or str(self.folder) not in sys.path):
            self._take_turn(self.folder)
        try:
            yield
        finally:
            self._note_imports()

    def _take_turn(self, folder: Path) -> None:
        for other in Modules.known.values():
            if other is Modules._current or other._is_on_users_path:
                other._make_way_for(folder)
        Modules._current = self
        self._count = 0
        sys.modules.update(self._modules)
        sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]

    def _make_way_for(self, folder: Path) -> None:
        """What the user's own program can import stays, unless `folder` has a module of that name."""
        if folder == self.folder:
            return
        self._note_imports()
        for name, module in self._modules.items():
            top = folder / name.partition(".")[0]
            is_in_the_way = not self._is_on_users_path or top.with_suffix(".py").is_file() or any(top.glob("*.py"))
            if is_in_the_way and sys.modules.get(name) is module:
                del sys.modules[name]
        if not self._is_on_users_path:
            sys.path[:] = [entry for entry in sys.path if entry != str(self.folder)]

    def _note_imports(self) -> None:
        """A module is the folder's if its name leads there from the folder. One in a virtual environment is not."""
        if self.folder is None or self._count == len(sys.modules):
            return
        self._count = len(sys.modules)
        inside = f"{self.folder}{os.sep}"
        loaded = list(sys.modules.items())
        own = set()
        for name, module in loaded:
            file = str(inspect.getattr_static(module, "__file__", ""))  # a lazy module must not be woken
            if file.startswith(inside):
                top = name.partition(".")[0]
                first = Path(file.removeprefix(inside)).parts[0].removesuffix(".py")
                if top in (first, self._alias(first)) and top not in _NEVER_REPLACED:
                    own.add(top)
                    self._sources.setdefault(file, _source(file))
        self._modules.update({name: module for name, module in loaded if name.partition(".")[0] in own})

    def forget_if_edited(self) -> None:
        """All of them, since one may hold what it imported from another."""
        importlib.invalidate_caches()
        self._note_imports()
        edited = [file for file, source in self._sources.items() if _source(file) != source]
        if not edited:
            return
        for file in edited:
            with suppress(OSError):  # Python trusts its cache if the size and the second are the same
                Path(importlib.util.cache_from_source(file)).unlink()
        for name, module in self._modules.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]
        self._modules.clear()
        self._sources.clear()
        self._count = 0

    def load(self, name: str) -> ModuleType:
        file = self.folder and self.folder / f"{name}.py"
        if not (file and file.is_file()):
            return importlib.import_module(name)
        if name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(file):
            name = self._alias(name)  # such as the standard library's `queue`, which others need
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, file)
            assert spec and spec.loader
            sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(sys.modules[name])
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]

    def _alias(self, name: str) -> str:
        return f"{name}_{zlib.crc32(os.fsencode(f'{self.folder}{os.sep}{name}.py')):x}"


def modules_of(scenario: Scenario, home: Path = Path()) -> Modules:
    """`home` is where the scenario's path begins, if an import may have changed directory."""
    folder = None if scenario.bundled else (home / scenario.path).resolve().parent
    if folder not in Modules.known:
        Modules.known[folder] = Modules(folder)
    return Modules.known[folder]


def _source(file: str) -> bytes | None:
    with suppress(OSError):
        return Path(file).read_bytes()
    return None


def import_class(class_path: str, modules: Modules) -> type[Agent]:
    module_name, class_name = class_path.split(":")
    module_name = module_name.removesuffix(".py")
    folder = modules.folder
    try:
        with modules.in_use():
            module = modules.load(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            beside = [path.stem for path in sorted(folder.glob("*.py"))] if folder else []
            hint = suggest(module_name, beside, "Python files beside the scenario")
            raise WrongSetting("class", f"there is no module named {module_name!r}. {hint}") from None
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if folder and frame.filename.startswith(str(folder))
        ]
        where = f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else module_name
        raise WrongSetting("class", f"cannot import {where}: {type(error).__name__}: {error}") from None
    kind = getattr(module, class_name, None)
    if kind is None:
        known = [name for name, it in vars(module).items() if isinstance(it, type) and issubclass(it, Agent)]
        hint = suggest(class_name, [name for name in known if name != "Agent"], "agent classes")
        raise WrongSetting("class", f"{module_name} has no class {class_name!r}. {hint}")
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        raise WrongSetting("class", f"{class_name} is not an agent. Write `class {class_name}(Agent):`")
    try:
        kind._blueprint.description  # noqa: B018  (wrong annotations show now, not at the first message)
    except (TypeError, NameError) as error:
        raise WrongSetting("class", str(error)) from None
    return kind
