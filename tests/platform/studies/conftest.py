import pytest

AGENTS = """
import itertools, os, signal, time
from pathlib import Path
from typing import Literal
from pydantic import SecretStr
from parlons import Agent, action, variable

serials = itertools.count()

class Grid(Agent):
    paid: float = variable(0.0)
    word: str = "plain"
    token: SecretStr = SecretStr("")
    pin: int = 0
    url: str = ""
    anything: object = None

    @action
    def pay(self, amount: float) -> None:
        self.paid += amount

    async def run(self):
        await self.sleep(4)
        order = list({"one", "two", "three", "four", "five"})
        return {"paid": self.paid, "word": self.word, "deep": {"order": order, "serial": next(serials)}}

class Home(Agent):
    kwh: float = 1
    tariff: float = 0.1
    trouble: Literal["", "raise", "die", "edit", "gate"] = ""

    async def run(self):
        from weather import sun
        if self.seed == 1 and self.trouble == "raise":
            raise ValueError("the fuse blew")
        if self.seed == 1 and self.trouble == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.trouble == "edit" and self.seed == 0:
            Path("weather.py").write_text("def sun(): return 3")
        while self.trouble == "gate" and self.seed >= int(Path("../gate").read_text() or 0):
            Path("waiting").write_text(str(os.getpid()))
            time.sleep(0.01)
        for day in range(3):
            await self.sleep(1)
            used = self.kwh * sun() * self.random.random()
            self.tags = {"day": day}
            self.record(used=used)
            await self.request("grid", "pay", {"amount": used * self.tariff})
        return {"used": used}
"""
SCENARIO = """
[agents.grid]
class = "town:Grid"

[agents.home]
class = "town:Home"
each = "homes.csv"
"""


@pytest.fixture
def town(tmp_path, monkeypatch):
    """The current folder, with town.toml in it."""
    folder = tmp_path / "project"
    folder.mkdir()
    files = {
        "town.py": AGENTS,
        "town.toml": SCENARIO,
        "homes.csv": "name,kwh\n1,1\n2,2\n3,4\n",
        "weather.py": "def sun(): return 2",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    monkeypatch.chdir(folder)
    return folder
