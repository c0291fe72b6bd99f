"""Combining behaviours, after Buffet, Dutech and Charpillet, for any world of typed objects."""

from .basic import Behaviour, learn_behaviour, random_behaviour
from .combinations import Combined, anneal
from .decomposition import ConfigurationType, configurations
from .flat import Flat, learn_flat
from .gated import Gated
from .gated_training import train_gated
from .policy import Player, Policy, Progress, Uniform, Work, evaluate, finish
from .remembering import Remembering
from .remembering_training import train_remembering
from .search import Finding
from .storage import load, save
from .worlds import Body, Diverged, World

__all__ = [
    "Behaviour",
    "Body",
    "Combined",
    "ConfigurationType",
    "Diverged",
    "Finding",
    "Flat",
    "Gated",
    "Player",
    "Policy",
    "Progress",
    "Remembering",
    "Uniform",
    "Work",
    "World",
    "anneal",
    "configurations",
    "evaluate",
    "finish",
    "learn_behaviour",
    "learn_flat",
    "load",
    "random_behaviour",
    "save",
    "train_gated",
    "train_remembering",
]
