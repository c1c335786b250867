"""How the tree loops are compiled, and the two machine instructions that Numba has no name for."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

ROW_BYTES = 128  # of the arrays that `and_rows` takes: two cache lines


def compiled[T](function: Callable[..., T]) -> Callable[..., T]:
    try:
        return njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # no folder can be written, so each process compiles for itself
        return njit(function, nogil=True, error_model="numpy")


@intrinsic
def lowest_bit(_typing: Any, word: Any) -> Any:
    """The position of the lowest bit that is set; for 0, the number of bits."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.Constant(ir.IntType(1), 0))

    return word(word), emit


@intrinsic
def and_rows(_typing: Any, out: Any, row: Any, table: Any, rows: Any) -> Any:
    """``out[row] &= table[each]`` for each of a tuple of rows, as vector instructions.

    Numba's own loop takes four times as long, since it must allow for arrays that overlap.
    """
    pointer_to_row = ir.VectorType(ir.IntType(64), ROW_BYTES // 8).as_pointer()

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        def address(kind: Any, array: Any, number: Any) -> Any:
            first = context.make_array(kind)(context, builder, array).data
            offset = builder.zext(number, ir.IntType(64))
            return builder.gep(builder.bitcast(first, pointer_to_row), [offset])

        target = address(out, arguments[0], arguments[1])
        result = builder.load(target, align=4)
        for position in range(rows.count):
            source = address(table, arguments[2], builder.extract_value(arguments[3], position))
            result = builder.and_(result, builder.load(source, align=4))
        builder.store(result, target, align=4)

    return types.void(out, types.uint32, table, rows), emit
