from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parlons import Expression

VALUES = {"litres": 1.5, "stock": {"dune": 2}, "title": "dune", "hot": False, "level": None, "max": 3}


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("0 < litres + 0.5 <= 2", True),
        ("title in stock and stock[title] % 2 == 0", True),
        ("not hot or litres > 9", True),
        ("hot == false", True),
        ("max(len(stock), max) == 3", True),
        ("title in ('emma', 'ulysses')", False),
        ("stock['emma'] > 0", False),
        ("level > 0", False),
    ],
)
def test_a_condition_is_judged_as_python_would_and_does_not_hold_where_python_would_raise(text, holds):
    assert Expression(text).holds(VALUES) is holds


def test_it_knows_its_names():
    assert Expression("a + len(b) > c.d").names == ("a", "b", "c")
    assert Expression("pump.mbar < 1e-4", dotted=True).evaluate({"pump.mbar": 0}) is True


@pytest.mark.parametrize(
    "text",
    [
        "open('x')", "stock.clear()", "stock.__class__", "__builtins__", "[x for x in stock]", "lambda: 1",
        "9 ** 9 ** 9", "(hot := True)", "f'{hot}'", "hot = 1", "", "a\0", "(" * 400 + "1" + ")" * 400,
        "-" * 990 + "1", "1 + " * 900,
    ],
    ids=lambda text: ascii(text[:20]),
)  # fmt: skip
def test_anything_outside_the_whitelist_is_refused(text):
    with pytest.raises(ValueError, match=r"cannot read|at most 1000 characters"):
        Expression(text)


WORDS = [*"()[]{},.:'\"-+*/%<>=_ ", "not ", " and ", " in ", " if ", " else ", "len", "stock", "hot", "1", "1e9", "is"]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.text() | st.lists(st.sampled_from(WORDS), max_size=12).map("".join), st.booleans())
def test_any_text_parses_to_public_names_or_raises_value_error(text, dotted):
    with suppress(ValueError):
        assert not any(name.startswith("_") for name in Expression(text, dotted).names)
