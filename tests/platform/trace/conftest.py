import pytest
from typer.testing import CliRunner

import parlons
from parlons.cli import app
from support.traced import SCENARIO


@pytest.fixture(scope="session")
def kitchen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kitchen")
    (folder / "kitchen.toml").write_text(SCENARIO)
    return parlons.run(folder / "kitchen.toml", out=folder / "run").folder


@pytest.fixture
def trace():
    """The lines that `parlons trace` prints."""
    return lambda *words: (
        CliRunner().invoke(app, ["trace", *map(str, words)], catch_exceptions=False).stdout.splitlines()
    )
