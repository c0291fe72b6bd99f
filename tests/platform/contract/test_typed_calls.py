import subprocess
import sys
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

from parlons import Agent, Failed, Refused, action, variable
from parlons.testing import Simulation


class Receipt(BaseModel):
    title: str
    price: Decimal
    day: date


class Seller(Agent):
    owner: str = "owner"
    takings: int = variable(0, public="sender == owner")

    @action
    async def buy(self, title: str, copies: int = 1) -> Receipt:
        await self.sleep(0.01)
        return Receipt(title=title, price=Decimal("19.90") * copies, day=date(2027, 1, 1))

    @action(requires="sender == owner")
    def close(self) -> None:
        pass


def test_a_call_gives_the_declared_type(start):
    system = start(shop=Seller())
    receipt = system.call(system.visitor.call("shop", Seller.buy, "Dune", copies=2))
    assert receipt == Receipt(title="Dune", price=Decimal("39.80"), day=date(2027, 1, 1))


def test_a_call_says_what_is_wrong_with_it():
    class Other(Agent):
        @action
        def buy(self, title: str) -> int:
            return 1

    with Simulation({"shop": Seller(), "other": Other()}) as system:
        call, peer = system.visitor.call, system.visitor.peer
        with pytest.raises(TypeError, match=r"name an action of an agent's class, such as Kettle\.boil"):
            system.call(call("shop", "buy"))
        with pytest.raises(TypeError, match=r"buy takes the arguments \(title, copies\), each once"):
            system.call(call("shop", Seller.buy, "Dune", title="Emma"))
        with pytest.raises(TimeoutError):
            system.call(call(peer("shop", timeout=0.001), Seller.buy, "Dune"))
        with pytest.raises(Failed, match="the result of buy does not fit its annotation"):
            system.call(call("other", Seller.buy, "Dune"))


@pytest.mark.slow
def test_mypy_checks_a_call(tmp_path):
    (tmp_path / "shop.py").write_text("""
from parlons import Agent, action

class Seller(Agent):
    @action(requires="True")
    async def buy(self, title: str) -> float:
        reveal_type(await self.call("shop", Seller.buy, title="Dune"))
        reveal_type(await self.call(self.peer("shop", key="k"), Seller.count))
        reveal_type(await self.step(self.count))
        return await self.call("shop", Seller.buy, title=1)

    @action
    def count(self) -> int:
        return 1
""")
    command = [sys.executable, "-m", "mypy", "--no-incremental", "shop.py"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.replace("builtins.", "")
    lines = [line for line in printed.splitlines() if line.startswith("shop.py")]
    assert [line.split(": ", 2)[2] for line in lines[:3]] == [
        f'Revealed type is "{it}"' for it in ("float", "int", "int")
    ]
    assert [line[:10] for line in lines if ": error: " in line] == ["shop.py:10"]


def test_a_condition_says_who_may_ask(start):
    system = start(shop=Seller(), owner=Agent())
    owner = system["owner"]
    with pytest.raises(Refused, match="close requires sender == owner"):
        system.request("shop", "close")
    with pytest.raises(Refused, match="while sender == owner"):
        system.query("shop", "takings")
    assert [order.action for order in system.what_order("shop")] == ["buy"]
    assert [order.action for order in system.call(owner.what_order("shop"))] == ["buy", "close"]
    assert system.call(owner.request("shop", "close")) is None
    assert system.call(owner.query("shop", "takings")) == 0


def test_an_agents_own_members_win_over_the_platforms():
    class Own(Agent):
        sender: str = "me"
        step: int = variable(0)
        schedule: list[int] = [1, 2]

        @action(requires="sender == 'me'")
        def call(self, peer: str) -> str:
            self.step += self.schedule[1]
            return peer

        @action(requires="peer == 'x'")
        def create(self, peer: str) -> int:
            return self.step

    class Argument(Agent):
        @action(requires="sender == 'x'")
        def sign(self, sender: str) -> str:
            return sender

    with Simulation({"own": Own(), "other": Argument()}) as system:
        assert system.request("own", "call", {"peer": "x"}) == "x"
        assert system.request("own", "create", {"peer": "x"}) == 2
        assert system.request("other", "sign", {"sender": "x"}) == "x"
