"""An agent that learns what to say to agents that it has never seen."""

from .agent import Learner

__all__ = ["Learner"]
