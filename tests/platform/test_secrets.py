"""Each run is a process of its own, since a process never forgets a secret."""

import json
from pathlib import Path

import pytest

from support.shell import sh

AGENTS = """
import reprlib
from typing import Annotated
from pydantic import AnyUrl, BaseModel, SecretStr, StringConstraints
from parlons import Agent, action

Lower = Annotated[str, StringConstraints(to_lower=True)]

class Login(BaseModel):
    key: Lower
    region: str

class Teller(Agent):
    token: str = ""
    url: AnyUrl | None = None
    login: Login | None = None
    keys: set[Lower] = set()
    word: SecretStr | None = None
    tells: str
    echoes: bool = True

    async def run(self):
        told = eval(self.tells, {**globals(), "self": self})
        self.log.info("%s", told)
        return await self.request("echo", "echo", {"told": told}) if self.echoes else told

class Echo(Agent):
    @action
    def echo(self, told: object) -> object:
        self.log.info("%s", told)
        return told
"""
TOKEN = "sk-live-Zq81mXw4Tb7Kd02Lp9Vc5Hn3Ry6Jf0Ga"


@pytest.fixture
def tell(tmp_path):
    def tell(setting, secret, tells, *options, status=0):
        """The result, and all that the run printed or traced."""
        (tmp_path / "told.py").write_text(AGENTS)
        (tmp_path / "told.toml").write_text(
            f'[agents.echo]\nclass = "told:Echo"\n'
            f'[agents.teller]\nclass = "told:Teller"\ntells = {json.dumps(tells)}\n{setting}'
        )
        command = ["parlons", "run", "told.toml", "--json", "--out", "it", *options]
        done = sh(*command, cwd=tmp_path, env={"SECRET": secret}, status=status)
        traced = Path(tmp_path, "it/trace.sqlite").read_bytes().decode("latin-1")
        return json.loads(done.stdout)["results"].get("teller"), done.stdout + done.stderr + traced

    return tell


@pytest.mark.slow
@pytest.mark.parametrize(
    "url",
    ["https://bot:hunter2pass@Example.org", "https://bot:hunter2pass@example.org:443/x", "x://bot:hunter2 é@a.org"],
)
def test_a_url_is_hidden_as_validation_rewrites_it_and_so_is_its_password(tell, url):
    result, shown = tell('url = {env = "SECRET"}', url, "[str(self.url), self.url.password]")
    assert result == ["***", "***"]
    assert "hunter2" not in shown


@pytest.mark.slow
def test_a_process_that_only_hears_of_a_rewritten_url_hides_it_too(tell, broker):
    url = "https://Example.org:443/hunter2"
    result, shown = tell('url = {env = "SECRET"}', url, "str(self.url)", "--broker", broker)
    assert result == "***"
    assert "hunter2" not in shown


@pytest.mark.parametrize(
    ("setting", "tells"),
    [
        ('login = {key = {env = "SECRET"}, region = "north"}', "[self.login.key, self.login.region]"),
        ('keys = ["north", {env = "SECRET"}]', "sorted(self.keys)"),
    ],
)
def test_a_validated_secret_is_hidden_and_the_plain_value_beside_it_is_not(tell, setting, tells):
    result, shown = tell(setting, "HUNTER2", tells)
    assert result == ["***", "north"]
    assert "hunter2" not in shown


def test_an_error_that_shortens_a_secret_shows_neither_end(tell):
    _, shown = tell('token = {env = "SECRET"}', TOKEN, "Login(key=self.token)", status=1)
    assert "input_value={'key': '***...***'}" in shown
    assert not [start for start in range(len(TOKEN) - 5) if TOKEN[start : start + 6] in shown]


@pytest.mark.parametrize("token", [TOKEN, TOKEN.replace("T", '"').replace("K", "é")])
def test_a_long_piece_is_hidden_wherever_it_begins(tell, token):
    result, shown = tell('token = {env = "SECRET"}', token, "[f'<{self.token[n : n + 16]}>' for n in range(25)]")
    assert result == ["<***>"] * 25
    assert "Lp9V" not in shown


def test_short_pieces_are_hidden_beside_a_cut(tell):
    result, shown = tell('token = {env = "SECRET"}', TOKEN, "reprlib.repr(self.token)")
    assert result == "'***...***'"
    assert "Ry6J" not in shown


def test_ordinary_text_that_resembles_a_secret_stays(tell):
    ordinary = ["https://tickets.example.org/help", "see https://...", "a first pass... or two", "robot", "/data"]
    url = "https://robot:passport-77@tickets.example.org/data"
    assert tell('url = {env = "SECRET"}', url, repr(ordinary))[0] == ordinary


@pytest.mark.parametrize("secret", ["north", "1000"])
def test_a_result_loses_the_setting_itself_but_no_number_or_word_that_it_computed(tell, secret):
    tells = "[self.token, Login(key='', region=self.token), self.token.lower(), self.token + 's', 1000]"
    result, _ = tell('token = {env = "SECRET"}\nechoes = false', secret, f"self.record(total=1000) or {tells}")
    assert result == ["***", {"key": "", "region": "***"}, secret, f"{secret}s", 1000]


def test_a_word_that_is_declared_secret_is_hidden_in_any_result(tell):
    result, shown = tell('word = {env = "SECRET"}', "swordfish", "'Bearer ' + self.word.get_secret_value()")
    assert result == "Bearer ***"
    assert "swordfish" not in shown
