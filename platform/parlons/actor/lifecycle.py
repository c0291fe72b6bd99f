"""An agent's life, as one table. The replies to its own calls reach it in every state but the last."""

from enum import Enum
from typing import Literal

Step = Literal["started", "stop", "end"]


class Life(Enum):
    STARTING = "on_start runs, and mail waits"
    RUNNING = "mail is handled, beside `run` and the periodic work"
    STOPPING = "its own work is cancelled, on_stop runs, and mail is still handled"
    GIVING_UP = "it was stopped during on_start, so mail still waits"
    OVER = "it has stopped or crashed"

    def __init__(self, _meaning: str) -> None:
        self.takes_mail = self.name in ("RUNNING", "STOPPING")
        self.is_ending = self.name not in ("STARTING", "RUNNING")

    def after(self, step: Step) -> "Life":
        return _NEXT[self].get(step, self)


_NEXT: dict[Life, dict[Step, Life]] = {
    Life.STARTING: {"started": Life.RUNNING, "stop": Life.GIVING_UP, "end": Life.OVER},
    Life.RUNNING: {"stop": Life.STOPPING, "end": Life.OVER},
    Life.STOPPING: {"end": Life.OVER},
    Life.GIVING_UP: {"end": Life.OVER},
    Life.OVER: {},
}
