"""Parlons: agents that explain what they can do."""

import lazy_loader

# The names are in __init__.pyi. They load at first use, so that `parlons --help` does not wait for pydantic.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
