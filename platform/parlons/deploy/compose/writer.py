"""From a scenario to a compose file on disk, with every check that can spare the user a failed `up`."""

import hashlib
import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from parlons.deploy.accounts import Account
from parlons.deploy.compose.dumping import dump
from parlons.deploy.compose.earlier import Earlier, read_earlier
from parlons.deploy.compose.gateways import read_gateways
from parlons.deploy.compose.image import folder_for_bundled, is_checkout, prepare_image
from parlons.deploy.compose.stack import Host, Stack
from parlons.errors import ScenarioError, UsageError
from parlons.scenario.build import annotations_of, build
from parlons.scenario.file import Scenario, load, parse_overrides
from parlons.scenario.secrets import spells_out_a_secret
from parlons_protocols import is_name

_SIGNATURE = "# Written by `parlons compose`"
_ADVICE = """\
# Write it again after adding or removing agents. Changes of your own belong in an override file.
"""


def write_compose_file(
    reference: str | Path,
    file: Path,
    overrides: Sequence[str] = (),
    *,
    seed: int | None = None,
    name: str | None = None,
    join: str | None = None,
    former: Sequence[str] = (),
    brokers: int | None = None,
    gateways: Sequence[str] = (),
    force: bool = False,
) -> str:
    """Write `file`, and what its image needs beside the scenario. Returns the stack's name."""
    scenario = load(reference, parse_overrides(list(overrides)))
    folder = folder_for_bundled(file) if scenario.bundled else scenario.path.absolute().parent
    inside = scenario.name if scenario.bundled else scenario.path.name
    header = f"{_SIGNATURE} for {inside}.\n"
    text = file.read_text("utf-8-sig", "replace") if file.is_file() else ""
    is_ours = header.strip() in text
    earlier = read_earlier(text, file) if _SIGNATURE in text else Earlier()
    # The volumes go by the stack's name, so writing the file again must not change it.
    kept = earlier.name if is_ours and earlier.name != join else None
    name = name or kept or _default_name(scenario, folder, join)
    if name != earlier.name:
        earlier = Earlier()
    _check_names(name, join, former)
    _check_brokers(brokers, earlier.brokers, join)
    _check_tables(scenario, folder)
    _check_overrides(scenario)
    _check_settings(scenario, open_system=join is not None)
    hosts = [_host(scenario, group, members) for group, members in scenario.groups.items()]
    ways_in = read_gateways(gateways, {*scenario.agents, *scenario.groups})

    try:
        if file.exists() and not (force or is_ours):
            raise UsageError(f"{file} was not written for {inside}. Choose another with --out, or pass --force")
        image = prepare_image(folder, file, {entry.class_path for entry in scenario.agents.values()})
        groups, nodes = [*earlier.groups, *former], brokers or earlier.brokers
        stack = Stack(name, image, inside, hosts, overrides, seed, join, former=groups, nodes=nodes, gateways=ways_in)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{header}{_ADVICE}{dump(stack.document())}", "utf-8", newline="\n")
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}") from None
    return name


def _default_name(scenario: Scenario, folder: Path, join: str | None) -> str:
    """Stacks of one name share their volumes, so the name ends in a digest of where the scenario is.

    The checkout's files for the bundled scenarios go without: they are committed, and the same on every machine.
    """
    parts = [join or "parlons", "" if scenario.bundled else folder.resolve().name]
    parts += [] if scenario.name in ("scenario", parts[-1]) else [scenario.name]
    if not (scenario.bundled and is_checkout(folder)):
        parts.append(hashlib.sha256(bytes(folder.resolve() / scenario.path.name)).hexdigest()[:6])
    ascii_parts = (part if part.isascii() else part.encode("punycode").decode() for part in parts)
    return "-".join(re.findall("[a-z0-9]+", " ".join(ascii_parts).lower()))


def _check_names(name: str, join: str | None, former: Sequence[str]) -> None:
    for group in former:
        if not is_name(group):
            raise UsageError(f"--former takes the name of a group or an agent, which {group!r} cannot be")
    for given in filter(None, (name, join)):
        if not re.fullmatch("[a-z0-9]+((_|-+)[a-z0-9]+)*", given):
            raise UsageError(f"{given!r} cannot name a stack: use small letters and digits, joined by - or _")
    if name == join:
        raise UsageError(f"the agents that join {join} need a stack name of their own: change --name")


def _check_brokers(count: int | None, earlier: int, join: str | None) -> None:
    if count is None:
        return
    if join:
        raise UsageError(f"--brokers does not go with --join: these agents use the brokers of {join}")
    if count not in (1, 3, 5):
        raise UsageError("--brokers takes 1, 3 or 5: a cluster goes on only while more than half of its nodes do")
    if earlier > 1 and count != earlier:
        raise UsageError(
            f"this stack has {earlier} brokers, and its mail is spread over just those. "
            "For another number, start a new stack with --name, and bring the state over with `parlons backup`"
        )


def _check_tables(scenario: Scenario, folder: Path) -> None:
    for table in [] if scenario.bundled else [scenario.path, *scenario.tables]:
        if not table.resolve().is_relative_to(folder.resolve()):
            raise ScenarioError(f"{table} lies outside {folder}, which is all that the image holds. Copy it there")


def _check_overrides(scenario: Scenario) -> None:
    """`--set` is written into the file, which people share and commit."""
    for entry in (entry for entry in scenario.agents.values() if entry.overrides):
        annotations = {}
        with suppress(ScenarioError):  # the class may be importable only in its container
            annotations = annotations_of(scenario, entry)
        for key, value in entry.overridden({}).items():
            if spells_out_a_secret(value, entry.row.get(key, entry.written.get(key)), annotations.get(key)):
                raise UsageError(
                    f"--set would write the secret {entry.name}.{key} into the compose file. "
                    'Give {env = "NAME"} in place of its value, and set NAME in your shell or in .env'
                )


def _check_settings(scenario: Scenario, *, open_system: bool) -> None:
    """Check the agents as far as this machine can: secrets and packages may exist only in the containers."""
    known = [name for name in scenario.agents if all(map(os.environ.get, scenario.secrets([name])))]
    try:
        build(scenario, known if open_system or len(known) < len(scenario.agents) else None)
    except ScenarioError as error:
        if not _lacks_a_module(error):
            raise
        logging.getLogger(__name__).warning("%s\nUnless requirements.txt provides it, the agent will not start.", error)


def _lacks_a_module(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, ModuleNotFoundError) or _lacks_a_module(error.__context__))


def _host(scenario: Scenario, group: str, members: list[str]) -> Host:
    if scenario.select([group]) != members:
        raise ScenarioError(f"{scenario.label}: {group} names both a group and agents outside it. Rename the group")
    return Host(Account(group, tuple(members)), tuple(scenario.secrets(members)))
