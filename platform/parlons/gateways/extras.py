"""The message for an optional extra that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from parlons import UsageError


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around a gateway's imports. Raises UsageError."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"run `pip install '.[{extra}]'` in the checkout of Parlons"
        raise UsageError(f"this needs the extra `{extra}`, since {error.name} is missing: {advice}") from None
