"""pika's callbacks as futures."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any


def call(method: Callable[..., Any], *args: Any, via: str = "callback", **options: Any) -> asyncio.Future[Any]:
    """Call one of pika's methods. The future gets its answer."""
    answer = asyncio.get_running_loop().create_future()
    method(*args, **options, **{via: partial(settle, answer)})
    return answer


def settle(future: asyncio.Future[Any], value: Any) -> None:
    if not future.done():
        future.set_result(value)
