"""Hoet and Sabouret's treasure hunt: a slow robot in a maze with holes."""

from .grid import Grid
from .robot import Robot

__all__ = ["Grid", "Robot"]
