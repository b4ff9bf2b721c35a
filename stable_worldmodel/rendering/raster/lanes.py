"""Sixteen numbers that compiled code treats as one, so that a tile of 4 x 4 pixels is drawn at once.

Arithmetic and comparisons work as they do on NumPy arrays, and plain numbers broadcast. LLVM maps the lanes onto
whatever vector registers the CPU has. Every operation is exact by IEEE 754, so all CPUs give the same bits.

Each function here only emits LLVM instructions, and can be called from compiled code alone.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

TILE = 4
"""The side of a tile, in pixels."""
COUNT = TILE * TILE

# For annotations: lanes of float32, of int32, and of truth values.
Floats = Any
Ints = Any
Mask = Any

routine: Any = partial(njit, error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""The decorator of a function that only compiled code calls. It allocates nothing, so it counts no references."""
inlined: Any = routine(forceinline=True)

_INT = ir.IntType(32)
_BYTE = ir.IntType(8)


class _Lanes(types.Type):
    def __init__(self, scalar: types.Type, element: ir.Type) -> None:
        super().__init__(f"lanes({scalar})")
        self.scalar = scalar
        self.vector = ir.VectorType(element, COUNT)


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


_FLOATS = _Lanes(types.float32, ir.FloatType())
_INTS = _Lanes(types.int32, _INT)
_MASK = _Lanes(types.boolean, ir.IntType(1))


class _Call:
    """One use of a function: where its instructions go, and its arguments."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any, values: tuple[Any, ...]) -> None:
        self.context = context
        self.builder = builder
        self.types = signature.args
        self.result = signature.return_type
        self.values = values

    def lanes(self, position: int, kind: _Lanes) -> Any:
        """An argument as lanes; a plain number is repeated in each."""
        value = self.values[position]
        if isinstance(self.types[position], _Lanes):
            return value
        return self.repeat(self.context.cast(self.builder, value, self.types[position], kind.scalar))

    def repeat(self, value: Any) -> Any:
        empty = ir.VectorType(value.type, COUNT)(ir.Undefined)
        return self.shuffle(self.builder.insert_element(empty, value, _INT(0)), [0] * COUNT)

    def shuffle(self, vector: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(_INT, len(order))(order))

    def array(self) -> Any:
        """The first argument, which is an array."""
        return self.context.make_array(self.types[0])(self.context, self.builder, self.values[0])

    def address(self, *index: Any) -> Any:
        """Where the element lies that the second argument, a tuple, picks. `index` continues the tuple."""
        given = zip(cgutils.unpack_tuple(self.builder, self.values[1]), self.types[1], strict=True)
        leading = [self.context.cast(self.builder, value, kind, types.intp) for value, kind in given]
        whole = [*leading, *map(cgutils.intp_t, index)]
        return cgutils.get_item_pointer(self.context, self.builder, self.types[0], self.array(), whole)

    def llvm(self, name: str, result: ir.Type, *arguments: Any) -> Any:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), arguments)


def _emits(typer: Callable[..., Any]) -> Callable[[Callable[[_Call], Any]], Any]:
    """Makes a function of a `_Call` callable from compiled code. `typer` maps argument types to the result's."""

    def register(emit: Callable[[_Call], Any]) -> Any:
        type_callable(emit)(lambda context: typer)
        lower_builtin(emit, types.VarArg(types.Any))(lambda *use: emit(_Call(*use)))
        return emit

    return register


def _kind(*operands: types.Type) -> _Lanes | None:
    """The one kind of lanes among the operands, if all others are plain numbers."""
    kinds: set[Any] = {operand for operand in operands if not isinstance(operand, types.Number)}
    return kinds.pop() if len(kinds) == 1 and kinds <= {_FLOATS, _INTS, _MASK} else None


def _operator(function: Any, emit: Callable[..., Any], result: _Lanes | None = None) -> None:
    def lower(*use: Any) -> Any:
        call = _Call(*use)
        kind: Any = _kind(*call.types)
        return emit(call.builder, kind, call.lanes(0, kind), call.lanes(1, kind))

    type_callable(function)(lambda context: lambda left, right: _kind(left, right) and (result or _kind(left, right)))
    for operands in ((_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)):
        lower_builtin(function, *operands)(lower)


def _arithmetic(on_floats: str, on_ints: str, builder: Any, kind: _Lanes, left: Any, right: Any) -> Any:
    return getattr(builder, on_floats if kind == _FLOATS else on_ints)(left, right)


def _comparison(sign: str, builder: Any, kind: _Lanes, left: Any, right: Any) -> Any:
    return (builder.fcmp_ordered if kind == _FLOATS else builder.icmp_signed)(sign, left, right)


for _name, _instructions in {
    "add": ("fadd", "add"),
    "sub": ("fsub", "sub"),
    "mul": ("fmul", "mul"),
    "truediv": ("fdiv", ""),
    "and": ("", "and_"),
    "or": ("", "or_"),
    "lshift": ("", "shl"),
    "rshift": ("", "lshr"),
}.items():
    _operator(getattr(operator, f"__{_name}__"), partial(_arithmetic, *_instructions))
    _operator(getattr(operator, f"__i{_name}__"), partial(_arithmetic, *_instructions))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _operator(getattr(operator, _name), partial(_comparison, _sign), result=_MASK)


def _unary(function: Any, kind: _Lanes, emit: Callable[[_Call], Any]) -> None:
    type_callable(function)(lambda context: lambda value: kind if value == kind else None)
    lower_builtin(function, _Lanes)(lambda *use: emit(_Call(*use)))


_unary(operator.neg, _FLOATS, lambda call: call.builder.fneg(*call.values))
_unary(operator.invert, _MASK, lambda call: call.builder.not_(*call.values))
_unary(abs, _FLOATS, lambda call: call.llvm("llvm.fabs.v16f32", _FLOATS.vector, *call.values))


@_emits(lambda: _INTS)
def lane_numbers(call: _Call) -> Any:
    """0 to 15. In a tile they run along each row of pixels, from the top left."""
    return _INTS.vector(list(range(COUNT)))


@_emits(lambda number: _FLOATS)
def floats(call: _Call) -> Any:
    """Lanes of integers, or one number, as lanes of floats."""
    if call.types[0] == _INTS:
        return call.builder.sitofp(call.values[0], _FLOATS.vector)
    return call.lanes(0, _FLOATS)


@_emits(lambda number: _INTS)
def ints(call: _Call) -> Any:
    """Rounds lanes of floats towards zero, and makes NaN a large negative number. Also takes one integer."""
    if call.types[0] != _FLOATS:
        return call.lanes(0, _INTS)
    value = call.values[0]
    for sign, limit in ((">", -(2.0**30)), ("<", 2.0**30)):
        bound = _FLOATS.vector([limit] * COUNT)
        value = call.builder.select(call.builder.fcmp_ordered(sign, value, bound), value, bound)
    return call.builder.fptosi(value, _INTS.vector)


@_emits(lambda value: _INTS)
def bits(call: _Call) -> Any:
    """The bit patterns of floats."""
    return call.builder.bitcast(call.values[0], _INTS.vector)


@_emits(lambda mask, chosen, other: _kind(chosen, other) or _FLOATS)
def where(call: _Call) -> Any:
    return call.builder.select(call.values[0], call.lanes(1, call.result), call.lanes(2, call.result))


def _extreme(sign: str, call: _Call) -> Any:
    left = call.lanes(0, call.result)
    right = call.lanes(1, call.result)
    return call.builder.select(_comparison(sign, call.builder, call.result, left, right), left, right)


@_emits(lambda left, right: _kind(left, right))
def minimum(call: _Call) -> Any:
    """Gives `right` where either is NaN, as does `maximum`."""
    return _extreme("<", call)


@_emits(lambda left, right: _kind(left, right))
def maximum(call: _Call) -> Any:
    return _extreme(">", call)


@_emits(lambda value: _FLOATS)
def sqrt(call: _Call) -> Any:
    return call.llvm("llvm.sqrt.v16f32", _FLOATS.vector, *call.values)


@_emits(lambda value: _FLOATS)
def floor(call: _Call) -> Any:
    return call.llvm("llvm.floor.v16f32", _FLOATS.vector, *call.values)


@_emits(lambda mask: types.boolean)
def any_lane(call: _Call) -> Any:
    return call.llvm("llvm.vector.reduce.or.v16i1", ir.IntType(1), *call.values)


@_emits(lambda mask: types.intp)
def first_lane(call: _Call) -> Any:
    """The number of the first lane that is true."""
    packed = call.builder.bitcast(call.values[0], ir.IntType(COUNT))
    return call.builder.zext(call.builder.cttz(packed, ir.IntType(1)(0)), cgutils.intp_t)


@_emits(lambda values: types.int32)
def least(call: _Call) -> Any:
    """The least of lanes of integers."""
    return call.llvm("llvm.vector.reduce.smin.v16i32", _INT, *call.values)


@_emits(lambda values: types.int32)
def greatest(call: _Call) -> Any:
    return call.llvm("llvm.vector.reduce.smax.v16i32", _INT, *call.values)


@_emits(lambda array, index: _FLOATS)
def load(call: _Call) -> Any:
    """`array[index]`, for an array of float32 whose last axis has 16 entries."""
    return call.builder.load(call.builder.bitcast(call.address(0), _FLOATS.vector.as_pointer()), align=4)


@_emits(lambda array, index, values: types.none)
def store(call: _Call) -> Any:
    """`array[index] = values`."""
    address = call.builder.bitcast(call.address(0), _FLOATS.vector.as_pointer())
    call.builder.store(call.lanes(2, _FLOATS), address, align=4)
    return call.context.get_dummy_value()


def _gathered(call: _Call, element: ir.Type, name: str, spare: int) -> Any:
    """What lies at each position of an array of 4-byte numbers. Positions end `spare` elements before it does."""
    builder = call.builder
    array = call.array()
    last = call.repeat(builder.sub(builder.trunc(array.nitems, _INT), _INT(1 + spare)))
    positions = builder.select(builder.icmp_unsigned("<", call.values[1], last), call.values[1], last)
    addresses = builder.gep(array.data, [positions], source_etype=_INT)
    addresses.type = ir.VectorType(array.data.type, COUNT)  # llvmlite does not know that a vector gives a vector
    result = ir.VectorType(element, COUNT)
    alignment = _INT(4)
    every_lane = _MASK.vector([1] * COUNT)
    return call.llvm(f"llvm.masked.gather.v16{name}.v16p0", result, addresses, alignment, every_lane, result(None))


@_emits(lambda array, positions: _FLOATS)
def gather(call: _Call) -> Any:
    """`array.flat[positions]`, for an array of float32. A position outside it gives the last element."""
    return _gathered(call, ir.FloatType(), "f32", spare=0)


@_emits(lambda array, positions: types.UniTuple(_INTS, 2))
def gather_pairs(call: _Call) -> Any:
    """`array[positions], array[positions + 1]`, for an array of int32, at the cost of one of them."""
    pairs = call.builder.bitcast(_gathered(call, ir.IntType(64), "i64", spare=1), ir.VectorType(_INT, 2 * COUNT))
    halves = [call.shuffle(pairs, list(range(first, 2 * COUNT, 2))) for first in (0, 1)]
    return call.context.make_tuple(call.builder, call.result, halves)


@_emits(lambda image, corner, colors: types.none)
def store_pixels(call: _Call) -> Any:
    """Write a tile of colours 0xBBGGRR into an image of (height, width, 3) bytes, from the (y, x) of its corner."""
    builder = call.builder
    channels = builder.bitcast(call.values[2], ir.VectorType(_BYTE, 4 * COUNT))
    row_bytes = builder.extract_value(call.array().strides, 0)
    address = call.address(0)
    for row in range(TILE):
        pixels = range(TILE * row, TILE * (row + 1))
        line = call.shuffle(channels, [4 * pixel + channel for pixel in pixels for channel in range(3)])
        builder.store(line, builder.bitcast(address, line.type.as_pointer()), align=1)
        address = builder.gep(address, [row_bytes])
    return call.context.get_dummy_value()
