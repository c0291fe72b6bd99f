"""Messages as the lines of a dialogue."""

import json
from itertools import islice

from .reader import Trace


def opening_lines(trace: Trace, count: int) -> list[str]:
    """The run's first messages."""
    return [
        f"{said['sender']} -> {said['receiver']}  {said['performative']} {json.dumps(said['content'])}"
        for said in islice(trace.messages(), count)
    ]
