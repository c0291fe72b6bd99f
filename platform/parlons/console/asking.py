"""The form: what-order, query and request, sent to a live system by one visitor."""

import asyncio
import time
from contextlib import AsyncExitStack
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from parlons.connection import AsyncConnection, aconnect
from parlons.errors import Failed, Refused
from parlons.trace.reader import Record
from parlons.trace.wording import duration
from parlons_protocols.message import MAX_TEXT

from .messages import pretty


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid")

    agent: Annotated[str, Field(min_length=1, max_length=MAX_TEXT)]
    performative: Literal["what-order", "query", "request", "cancel"]
    name: str = ""
    """Of the variable or the action, or the id of the work to cancel."""
    args: dict[str, Any] = {}
    timeout: Annotated[float, Field(gt=0, le=3600)] = 30


class Asker:
    """It joins the system at the first question, so a console that only reads leaves nothing in the trace."""

    def __init__(self) -> None:
        self._visitors: dict[tuple[str, str], AsyncConnection] = {}
        self._visits = AsyncExitStack()
        self._joining = asyncio.Lock()

    async def ask(self, url: str, system: str, question: Question) -> Record:
        """Raises UsageError if the system cannot be reached."""
        visitor = await self._visitor(url, system)
        began, conditions = time.monotonic(), []
        try:
            tone, outcome, text = "good", *await _answer(visitor, question)
        except Refused as refusal:
            outcome = {"unknown": "unknown", "not-understood": "not understood"}.get(refusal.performative, "refused")
            tone, text, conditions = "warn", refusal.reason, [condition.text for condition in refusal.conditions]
        except Failed as failure:
            tone, outcome, text = "bad", "failed", failure.reason
        except TimeoutError:
            tone, outcome, text = "bad", "timed out", f"{question.agent} gave no answer in {question.timeout:g} s."
        took = duration(time.monotonic() - began)
        return {
            "outcome": outcome,
            "tone": tone,
            "text": text,
            "conditions": conditions,
            "took": took,
            "as": visitor.name,
        }

    async def _visitor(self, url: str, system: str) -> AsyncConnection:
        async with self._joining:
            if (url, system) not in self._visitors:
                self._visitors[url, system] = await self._visits.enter_async_context(aconnect(url, system))
        return self._visitors[url, system]

    async def close(self) -> None:
        """A later question joins again."""
        async with self._joining:
            self._visitors.clear()
            await self._visits.aclose()


async def _answer(visitor: AsyncConnection, question: Question) -> tuple[str, str]:
    peer, timeout = question.agent, question.timeout
    if question.performative == "what-order":
        orders = await visitor.what_order(peer, timeout=timeout)
        return "answered", "\n".join(map(str, orders)) or "Nothing is possible now."
    if question.performative == "query":
        return "answered", pretty(await visitor.query(peer, question.name, timeout=timeout))
    if question.performative == "cancel":
        was_cancelled = await visitor.cancel(peer, question.name, timeout=timeout)
        return "done", "Cancelled." if was_cancelled else "It ended before it could be cancelled."
    return "done", pretty(await visitor.request(peer, question.name, question.args, timeout=timeout))
