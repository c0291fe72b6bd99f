"""A web shop in front of an agent. An order that is posted twice with one Idempotency-Key is placed once.

    uvicorn web_shop:app
    curl localhost:8000/orders -H 'Idempotency-Key: 1f0c' --json '{"title": "Dune", "copies": 2}'

With PARLONS_BROKER it talks to the agent `shop` of that live system. Without, it runs the agent itself.
A shop with logins would put the customer's id in front of the key, so that no one can replay another's order.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from pydantic import BaseModel, PositiveInt, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

import parlons
from parlons import Agent, Failed, Refused, action, variable


class Order(BaseModel):
    title: str
    copies: PositiveInt = 1


class Receipt(BaseModel):
    number: int
    left: int


class Shop(Agent):
    stock: dict[str, int] = variable({"Dune": 3, "Emma": 1})
    orders: int = variable(0)

    @action(requires="order.copies <= stock[order.title]")
    def buy(self, order: Order) -> Receipt:
        self.stock[order.title] -= order.copies
        self.orders += 1
        return Receipt(number=self.orders, left=self.stock[order.title])


@asynccontextmanager
async def lifespan(_: Starlette) -> AsyncIterator[dict[str, Any]]:
    scenario = None if "PARLONS_BROKER" in os.environ else {"shop": Shop()}
    async with parlons.aconnect(scenario=scenario) as system:  # one connection serves all requests
        yield {"system": system}


async def place_order(request: Request) -> JSONResponse:
    system: parlons.AsyncConnection = request.state.system
    key = request.headers.get("Idempotency-Key", "")
    if not (0 < len(key) <= 100 and key.isprintable()):
        return JSONResponse({"error": "send an Idempotency-Key header of up to 100 characters"}, 400)
    order = Order.model_validate_json(await request.body())
    receipt = await system.call(system.peer("shop", key=key), Shop.buy, order=order)
    return JSONResponse(receipt.model_dump(), 201)


async def show_stock(request: Request) -> JSONResponse:
    return JSONResponse(await request.state.system.query("shop", "stock"))


def answer_with(status: int) -> Any:
    return lambda _, error: JSONResponse({"error": str(error)}, status)


# After a 504 the order may have been placed: the client posts it again with the same key, and learns.
STATUSES = {ValidationError: 422, Refused: 409, Failed: 502, TimeoutError: 504}
app = Starlette(
    routes=[Route("/orders", place_order, methods=["POST"]), Route("/stock", show_stock)],
    exception_handlers={error: answer_with(status) for error, status in STATUSES.items()},
    lifespan=lifespan,
)
