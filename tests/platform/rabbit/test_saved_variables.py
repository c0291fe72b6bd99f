"""Saved variables, when their agent comes back in a new process: with other code, or after a full disk."""

import re

import pytest

from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit
from support.shell import sh

SHOP = """
import os
from enum import Enum
from pydantic import BaseModel
from parlons import Agent, variable

class Size(Enum):
    SMALL = 1
    LARGE = 2

class Buy(BaseModel, frozen=True):
    copies: int

class Sell(BaseModel, frozen=True):
    copies: int

class Shop(Agent):
    orders: list[Buy | Sell] = variable([])
    size: Size = variable(Size(1))
    price: int = variable(10)

    async def run(self):
        if not self.restarted:
            self.orders.append(Sell(copies=3))
            self.size = Size(2)
        await self.saved()
        print(self.orders, self.size, repr(self.price))
        os._exit(0)
"""
SAVED = "[Sell(copies=3)] Size.LARGE 10"


@pytest.fixture
def live(broker, system, tmp_path):
    """`live(code)` runs one life of a shop that has lived before, and gives what it prints."""
    admit(Broker(broker), system, ["shop"])

    def live(code, module="shop", status=0):
        for old in tmp_path.glob("*.py"):
            old.unlink()
        (tmp_path / f"{module}.py").write_text(code)
        (tmp_path / "shop.toml").write_text(f'[agents.shop]\nclass = "{module}:Shop"')
        command = ("parlons", "agent", "shop.toml", "shop", "--broker", broker, "--system", system)
        done = sh(*command, cwd=tmp_path, env={"PYTHONDONTWRITEBYTECODE": "1"}, status=status)
        return (done.stderr if status else done.stdout).strip()

    assert live(SHOP) == SAVED
    return live


def test_they_outlast_another_initial_value_and_a_move_to_another_module(live):
    assert live(SHOP.replace("variable(10)", "variable(99)"), module="store") == SAVED


@pytest.mark.slow
def test_they_are_converted_to_another_annotation_or_other_fields_and_stay_so(live):
    changed = SHOP.replace("price: int", "price: float").replace("copies: int", "copies: float; fee: int = 1")
    assert [live(changed), live(changed)] == ["[Sell(copies=3.0, fee=1)] Size.LARGE 10.0"] * 2


ARCHIVE = """
from __future__ import annotations
import os
from functools import partial, reduce
from typing import Annotated
from uuid import UUID, uuid4
from pydantic import AfterValidator, BaseModel, Field
from parlons import Agent, variable

class Bill(BaseModel, frozen=True):
    cents: Annotated[int, AfterValidator(partial(lambda _, euros: euros * 100, set("abcdefgh")))]
    job: Job
    before: Bill | None = None

class Job(BaseModel, frozen=True):
    number: int

class Shop(Agent):
    bill: Bill | None = variable(None)
    jobs: set[Job] = variable(set())

    async def run(self):
        if not self.bill:
            self.bill = reduce(lambda last, _: Bill(cents=3, job=Job(number=0), before=last), range(110), None)
            self.jobs = {Job(number=number) for number in range(100)}
            await self.saved()
            self.jobs.discard(Job(number=0))
        await self.saved()
        print(self.bill.cents, len(self.jobs), min(self.jobs, key=lambda job: job.number))
        os._exit(0)
"""


@pytest.mark.slow
def test_a_validator_does_not_change_them_again_and_a_new_default_is_drawn_once(live):
    assert [live(ARCHIVE), live(ARCHIVE)] == ["300 99 number=1"] * 2
    changed = ARCHIVE.replace("number: int", "number: int; id: UUID = Field(default_factory=uuid4)")
    converted = live(changed)
    assert converted.startswith("300 99 number=1 id=")
    assert live(changed) == converted


@pytest.mark.slow
def test_what_no_longer_fits_is_named_and_kept(live):
    renamed = SHOP.replace("Sell", "Sale")
    assert "orders of shop does not fit the code: there is no class shop:Sell" in live(renamed, status=2)
    assert "Size has no LARGE any more" in live(SHOP.replace("LARGE", "BIG"), status=2)
    assert "price of shop" in live(SHOP.replace("int = variable(10)", "list = variable([])"), status=2)
    assert live(renamed + "Sell = Sale") == SAVED.replace("Sell", "Sale")


@pytest.mark.slow
def test_a_full_disk_is_named_and_what_was_saved_stays(live):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))\n"
    hoarder = limit + SHOP.replace("await self.saved()", "self.orders += self.orders * 9999; await self.saved()")
    last_words = live(hoarder, status=1)
    assert re.search(r"cannot write the state file \S+/shop\.sqlite", last_words)
    assert "Traceback" not in last_words
    assert live(SHOP) == SAVED
