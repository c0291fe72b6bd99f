"""What a run is made from: its files, each with a digest, and the versions of the packages that its code imports.

The code is found by reading import statements, so a script that lies beside the agents does not count, and a module
that an agent imports late does.
"""

import ast
import hashlib
import importlib.util
import os
import platform
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path

import parlons_protocols

from .plan import Plan

_PLATFORM = ("parlons", "parlons_protocols")
_packages_distributions = cache(metadata.packages_distributions)


@dataclass(frozen=True)
class Sources:
    paths: dict[str, Path]
    """By their names: a path from the scenario's folder, or else from the folder that holds their package."""
    digests: dict[str, str]
    versions: dict[str, str]


def file_of(plan: Plan) -> Path:
    """If it is a link, then the link: tables are looked for beside that."""
    return (plan.home / plan.scenario.path).parent.resolve() / plan.scenario.path.name


def sources_of(plan: Plan) -> Sources:
    file = file_of(plan)
    folder = file.resolve().parent
    data = [file, *plan.scenario.tables, *_files_in_settings(plan)]
    paths = {Path(os.path.relpath((plan.home / path).resolve(), folder)).as_posix(): plan.home / path for path in data}
    packages = {"pydantic"}
    modules = {entry.class_path.partition(":")[0].removesuffix(".py") for entry in plan.scenario.agents.values()}
    for module in sorted(modules):
        is_beside = not plan.scenario.bundled and _files_of(module, folder)
        root = folder if is_beside else _root_of(module)
        if root:
            _follow(module, root, bool(is_beside), paths, packages)
    versions = {"python": platform.python_version(), "parlons": _own_version()}
    for package in sorted(packages):
        versions.update(_versions_of(package))
    return Sources(paths, {name: digest_of(paths[name]) for name in sorted(paths)}, versions)


def read_ahead(paths: Mapping[str, Path], versions: Mapping[str, str]) -> None:
    """Fill the caches, so that `sources_of` is quick in each process that is forked from this one."""
    _own_version()
    for package in versions.keys() - {"python", "parlons"}:
        _versions_of(package)
    for name, path in paths.items():
        with suppress(OSError):
            if name.endswith(".py"):
                _imports(path.read_bytes(), ".".join(Path(name).parent.parts))


def digest_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def changes(before: Mapping[str, str], now: Mapping[str, str], with_values: bool = False) -> list[str]:
    """One phrase for each file or version that differs."""
    found = []
    for name in {**before, **now}:
        if name not in before or name not in now:
            found.append(f"{name} is {'new' if name in now else 'no longer used'}")
        elif before[name] != now[name]:
            found.append(f"{name} was {before[name]} and is {now[name]}" if with_values else f"{name} has changed")
    return found


def changes_to(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """The same, for only the names that both have."""
    return [f"{name} has changed" for name in before if now.get(name, before[name]) != before[name]]


def _files_in_settings(plan: Plan) -> list[Path]:
    values = (vars(agent).get(name) for agent in plan.agents.values() for name in agent._blueprint.fields)
    return [path for path in {value for value in values if isinstance(value, Path)} if (plan.home / path).is_file()]


def _root_of(module: str) -> Path | None:
    """The folder that holds the module's outermost package."""
    with suppress(ImportError, ValueError, StopIteration):
        if spec := importlib.util.find_spec(module.partition(".")[0]):
            return Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).parent
    return None


def _files_of(module: str, root: Path) -> list[Path]:
    """Those that importing it runs."""
    parts = module.split(".")
    stems = [root.joinpath(*parts[: depth + 1]) for depth in range(len(parts))]
    return [file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file()]


def _follow(first: str, root: Path, is_own_folder: bool, paths: dict[str, Path], packages: set[str]) -> None:
    """Add the files of a module and of those that it imports from `root`, and note the other packages."""
    waiting, seen = [first], {first}
    while waiting:
        module = waiting.pop()
        package = module.partition(".")[0]
        if package in _PLATFORM:
            continue
        files = _files_of(module, root) if is_own_folder or package == first.partition(".")[0] else []
        if not files and package not in sys.stdlib_module_names:
            packages.add(package)
        for file in files:
            name = file.relative_to(root)
            if name.as_posix() not in paths:
                paths[name.as_posix()] = file
                new = _imports(file.read_bytes(), ".".join(name.parent.parts)) - seen
                seen |= new
                waiting += new


@lru_cache(maxsize=1000)
def _imports(source: bytes, package: str) -> frozenset[str]:
    def names() -> Iterator[str]:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)

    try:
        return frozenset(names())
    except (SyntaxError, ImportError, ValueError):  # the run will say so, if it ever imports this file
        return frozenset()


@cache
def _versions_of(package: str) -> dict[str, str]:
    with suppress(metadata.PackageNotFoundError):
        return {package: metadata.version(package)}
    return {name: metadata.version(name) for name in _packages_distributions().get(package, [])}  # such as sklearn


@cache
def _own_version() -> str:
    """With a digest of the code that runs agents, since a checkout changes between two releases."""
    whole = hashlib.sha256()
    for folder in (Path(__file__).parents[1], Path(parlons_protocols.__file__).parent):
        for file in sorted(folder.rglob("*.py")):
            whole.update(file.read_bytes())
    return f"{metadata.version('parlons')}+{whole.hexdigest()[:8]}"
