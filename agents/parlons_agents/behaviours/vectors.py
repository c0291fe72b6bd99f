"""A vector of WIDTH floats that kernels handle as one number, with `+`, `-`, `*` and `/`.

Loops over arrays would say the same, but numba cannot keep their sums in registers, since any two arrays may overlap.
LLVM turns these operations into the widest instructions that the processor has. All but `zeros` and `copied` can be
called only from a kernel.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import extending, types
from numba.core import cgutils
from numpy.typing import ArrayLike, NDArray

WIDTH = 32
Vectors: TypeAlias = NDArray[np.float32]  # contiguous, with a last axis of WIDTH
Vector: TypeAlias = Any

_CACHE_LINE = 64  # bytes
_FLOAT = ir.FloatType()
_FLOATS = ir.VectorType(_FLOAT, WIDTH)
_INDEX = ir.IntType(32)


def zeros(*shape: int) -> Vectors:
    """An array of vectors. It starts on a cache line, so that no vector straddles more lines than it fills."""
    size = math.prod(shape) * WIDTH * np.float32().itemsize
    space = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -space.ctypes.data % _CACHE_LINE
    return space[start : start + size].view(np.float32).reshape(*shape, WIDTH)


def copied(array: ArrayLike) -> Vectors:
    copy = zeros(*np.shape(array)[:-1])
    copy[:] = array
    return copy


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("Vector")
_numba = cast(Any, extending)
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = _numba.intrinsic
_numba.register_model(_VectorType)(lambda manager, kind: _numba.models.PrimitiveModel(manager, kind, _FLOATS))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(builder.bitcast(array.data, _FLOATS.as_pointer()), [args[1]])


def _call(builder: Any, name: str, result: Any, args: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in args])
    function = cast(Any, cgutils).get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32")
    return builder.call(function, args, **options)


@_intrinsic
def read(typing: Any, array: Any, index: Any) -> Any:
    """The array's vector number `index`, counted through all its axes but the last."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return _VECTOR(array, types.intp), generate


@_intrinsic
def write(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return types.void(array, types.intp, _VECTOR), generate


@_intrinsic
def full(typing: Any, number: Any) -> Any:
    """The number, in every place."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_FLOATS(None), args[0], _INDEX(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, WIDTH)(None))

    return _VECTOR(types.float32), generate


@_intrinsic
def where_positive(typing: Any, test: Any, vector: Any) -> Any:
    """`vector` in the places where `test` is above 0, and 0 in the others."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[0], _FLOATS(None)), args[1], _FLOATS(None))

    return _VECTOR(_VECTOR, _VECTOR), generate


@_intrinsic
def root(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "sqrt", _FLOATS, args)

    return _VECTOR(_VECTOR), generate


@_intrinsic
def total(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "vector.reduce.fadd", _FLOAT, [_FLOAT(0), args[0]], fastmath=["reassoc"])

    return types.float32(_VECTOR), generate


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args, flags=["contract"])  # a product and a sum may fuse

    @_intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        return _VECTOR(_VECTOR, _VECTOR), generate

    def choose(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if left == right == _VECTOR else None

    _numba.overload(symbol, jit_options={"forceinline": True}, strict=False)(choose)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
