"""The processor's vector registers and its prefetch instruction, for use inside kernels.

Numba vectorises simple loops by itself, but it can't keep a block of running sums in registers, which is what makes a
matrix product fast. A value of `Lanes` is one register of float32. LLVM turns these functions into the instructions of
whichever processor it compiles for. They can only be called from a kernel, and they check no bounds.

An array's elements are given by their *flat index*, so the arrays must be C-contiguous.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_FEATURES = binding.get_host_cpu_features()
LANES = 16 if _FEATURES.get("avx512f") else 8 if _FEATURES.get("avx") else 4  # floats in a register

_INDEX = ir.IntType(32)
_FLOATS, _INDICES = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INDEX, LANES)
_FLOAT_BYTES = _INDEX(4)
# The arguments of `llvm.prefetch` after the address: for reading, into every level of the cache, and data, not code.
_FOR_READING = _INDEX(0), _INDEX(3), _INDEX(1)


class _LanesType(types.Type):
    """Numba's type for a register."""


_LANES_TYPE = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))
Lanes = Any  # for annotations; no such value exists outside a kernel

# Each intrinsic is called with the types of its arguments. It returns its signature and a function that emits its
# code, or None for types that it doesn't take.


@intrinsic
def repeated(_: Any, value: Any) -> Any:
    """Return a register with this number in every lane."""
    return _LANES_TYPE(types.float32), lambda context, builder, signature, args: _splat(builder, args[0])


@intrinsic
def load(_: Any, array: Any, start: Any, count: Any) -> Any:
    """Return a register with up to `count` floats from the flat index `start` on, and zeros in its other lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, array, *args[:2]), _FLOATS.as_pointer())
        operands = address, _FLOAT_BYTES, _mask(builder, args[2]), _FLOATS(None)
        return _call(builder, f"llvm.masked.load.v{LANES}f32.p0", _FLOATS, *operands)

    return (_LANES_TYPE(array, types.intp, types.intp), emit) if _holds_floats(array) else None


@intrinsic
def store(_: Any, array: Any, start: Any, count: Any, lanes: Any) -> Any:
    """Write up to `count` of a register's floats, from the flat index `start` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *args[:2]), _FLOATS.as_pointer())
        operands = args[3], address, _FLOAT_BYTES, _mask(builder, args[2])
        _call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *operands)

    return (types.none(array, types.intp, types.intp, _LANES_TYPE), emit) if _holds_floats(array) else None


@intrinsic
def plus_product(_: Any, sums: Any, left: Any, right: Any) -> Any:
    """Return `sums + left * right`, lane by lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, args[1], args[2], args[0])

    return _LANES_TYPE(_LANES_TYPE, _LANES_TYPE, _LANES_TYPE), emit


@intrinsic
def totals(_: Any, registers: Any) -> Any:
    """Return a register whose first lanes have the sum of each register in a tuple of four."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def pair_sums(left: Any, right: Any) -> Any:
            """Add each two neighbouring lanes, first those of `left` and then those of `right`."""
            even, odd = (_INDICES(list(range(first, 2 * LANES, 2))) for first in (0, 1))
            return builder.fadd(*(builder.shuffle_vector(left, right, each) for each in (even, odd)))

        a, b, c, d = cgutils.unpack_tuple(builder, args[0])
        sums, lanes_each = pair_sums(pair_sums(a, b), pair_sums(c, d)), LANES // 4
        while lanes_each > 1:
            sums, lanes_each = pair_sums(sums, sums), lanes_each // 2
        return sums

    return _LANES_TYPE(types.UniTuple(_LANES_TYPE, 4)), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring an element of any array into the processor's cache. A flat index out of bounds does no harm."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *args), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *_FOR_READING)

    return types.none(array, types.intp), emit


def _holds_floats(array: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C")


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INDEX(0))
    return builder.shuffle_vector(first, first, _INDICES(None))


def _mask(builder: Any, count: Any) -> Any:
    """Return which lanes are among the first `count`. For a constant of at least `LANES`, the compiler drops it."""
    counts = _splat(builder, builder.trunc(count, _INDEX))
    return builder.icmp_signed("<", _INDICES(list(range(LANES))), counts)


def _call(builder: Any, name: str, result_type: Any, *operands: Any) -> Any:
    function_type = ir.FunctionType(result_type, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), operands)
