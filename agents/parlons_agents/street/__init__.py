"""A street whose homes trade solar power with each other."""

from .agents import Home, Market

__all__ = ["Home", "Market"]
