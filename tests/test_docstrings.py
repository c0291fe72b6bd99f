"""Every public name has a docstring, so that the reference, which is made of them, leaves none out."""

import re

import griffe
import pytest
import typer

from parlons.cli import app
from support.shell import CHECKOUT

PACKAGES = ("parlons_protocols", "parlons", "parlons_agents")
IN_THE_REFERENCE = [
    name for page in CHECKOUT.glob("docs/reference/*.md") for name in re.findall(r"(?m)^::: (\S+)", page.read_text())
]


@pytest.fixture(scope="module")
def source():
    loader = griffe.GriffeLoader(search_paths=[CHECKOUT / folder for folder in ("protocols", "platform", "agents")])
    for package in PACKAGES:
        loader.load(package)
    return loader.modules_collection


def undocumented(thing):
    """The paths of what lacks a docstring, among `thing` and its public members. An override has that of its base."""
    bases = thing.parent.mro() if thing.parent and thing.parent.is_class else []
    if not thing.docstring and not any(thing.name in base.members for base in bases):
        yield thing.path
    if thing.is_module or thing.is_class:
        for name, member in thing.members.items():
            if member.is_public and not name.startswith("_") and name != "model_config" and not member.is_module:
                yield from undocumented(member.final_target if member.is_alias else member)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(IN_THE_REFERENCE))
def test_every_public_name_has_a_docstring(name, source):
    assert list(undocumented(source[name])) == []


def test_every_command_and_option_has_help():
    commands = typer.main.get_command(app).commands
    assert [name for name, command in commands.items() if not command.help] == []
    parameters = {f"{name} {it.name}": it for name, command in commands.items() for it in command.params}
    assert [name for name, parameter in parameters.items() if not (parameter.help or parameter.hidden)] == []
