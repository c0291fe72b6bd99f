"""Conditions: small Python expressions, parsed against a whitelist."""

import ast
import warnings
from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from typing import Any

MAX_LENGTH = 1000
FUNCTIONS = {function.__name__: function for function in (abs, len, max, min, round, sum)}
_GLOBALS: dict[str, Any] = {"__builtins__": {}, **{f"_{name}": function for name, function in FUNCTIONS.items()}}
_TOML_WORDS = {"true": True, "false": False}
_ALLOWED = (
    ast.Expression, ast.Constant, ast.Load, ast.Tuple, ast.List, ast.Set, ast.Subscript, ast.Slice, ast.IfExp,
    ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub, ast.UAdd, ast.Compare, ast.cmpop,
    ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod,
)  # fmt: skip
DOES_NOT_HOLD = (LookupError, TypeError, ArithmeticError, AttributeError, ValueError)
"""`stock[title] > 0` does not hold without that title, nor `level > 0` for None."""
_WHAT_IS_ALLOWED = f"use comparisons, in, indexing, + - * / // %, and/or/not, and {', '.join(FUNCTIONS)}"


class Expression:
    """A parsed expression. Raises ValueError for text outside the whitelist.

    With `dotted`, `pump.mbar` is one name. Without it, that is the attribute `mbar` of the value named `pump`.
    """

    __slots__ = ("_code", "_tree", "names", "text")

    def __init__(self, text: str, dotted: bool = False) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"a condition has at most {MAX_LENGTH} characters, and this one has {len(text)}")
        self.text = text.strip()
        """As it was written."""
        checker = _Checker(dotted)
        try:
            with warnings.catch_warnings(action="error", category=SyntaxWarning):
                warnings.simplefilter("ignore", DeprecationWarning)
                self._tree = checker.visit(ast.parse(self.text, mode="eval"))
                self._code = compile(ast.fix_missing_locations(self._tree), "<condition>", "eval")
        except SyntaxError as error:
            hint = " (compare with ==)" if " = " in self.text else ""
            raise ValueError(f"cannot read {self.text!r}: {error.msg}{hint}") from None
        except (RecursionError, MemoryError):
            raise ValueError(f"cannot read {self.text!r}: it is nested too deeply") from None
        except ValueError as error:
            raise ValueError(f"cannot read {self.text!r}: {error}") from None
        self.names = tuple(checker.names)
        """The names whose values it needs."""

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """The value, given one for each of `names`. Raises what Python would, such as KeyError or TypeError."""
        return eval(self._code, _GLOBALS, values)

    def holds(self, values: Mapping[str, Any]) -> bool:
        """Whether it is true. Where `evaluate` raises, it is not."""
        try:
            return bool(eval(self._code, _GLOBALS, values))
        except DOES_NOT_HOLD:
            return False

    def as_function(self, arguments: Collection[str]) -> Callable[[Mapping[str, Any], Mapping[str, Any]], Any]:
        """A quicker `evaluate`, which takes two mappings: one with the other names, and one with `arguments`."""
        function: Any = ast.parse("lambda state, args: None", mode="eval")
        function.body.body = _LookUp(self.names, arguments).visit(deepcopy(self._tree)).body
        return eval(compile(ast.fix_missing_locations(function), "<condition>", "eval"), _GLOBALS)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"


class _Checker(ast.NodeTransformer):
    def __init__(self, dotted: bool) -> None:
        self.dotted = dotted
        self.names: dict[str, None] = {}

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, _ALLOWED):
            raise ValueError(f"{type(node).__name__} is not allowed; {_WHAT_IS_ALLOWED}")
        return super().generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in _TOML_WORDS:
            return ast.Constant(_TOML_WORDS[node.id])
        self.names[_public(node.id)] = None
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        _public(node.attr)
        if self.dotted and isinstance(node.value, ast.Name):
            return self.visit_Name(ast.Name(f"{node.value.id}.{node.attr}", ast.Load()))
        node.value = self.visit(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(node.func, ast.Name) or node.func.id not in FUNCTIONS or node.keywords:
            raise ValueError(f"{ast.unparse(node.func)}() is not allowed; {_WHAT_IS_ALLOWED}")
        # Renamed so that a variable called `max` does not hide the function.
        return ast.Call(ast.Name(f"_{node.func.id}", ast.Load()), [self.visit(arg) for arg in node.args], [])


class _LookUp(ast.NodeTransformer):
    def __init__(self, names: Collection[str], arguments: Collection[str]) -> None:
        self._sources = {name: "args" if name in arguments else "state" for name in names}

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id not in self._sources:
            return node
        return ast.Subscript(ast.Name(self._sources[node.id], ast.Load()), ast.Constant(node.id), ast.Load())


def _public(name: str) -> str:
    if name.startswith("_"):
        raise ValueError(f"{name} is private")
    return name
