"""Writing a recognised rotation as ROPE, in a form that onert either runs rightly or refuses."""

from __future__ import annotations

import numpy as np

from circle.ir import Shape, Tensor
from circle.ir.arrays import Array
from circle.ir.opcodes import Opcode
from circle.ops.shapes import product, static, without_ones
from circle.passes.rope.recognition import Rotation, TablePlan, TableSource
from circle.rewrite.build import Build
from circle.schema import RoPEMode, TensorType
from circle.targets import has_one_row

_SPECIFIED_RANK = 4


def write_rotation(build: Build, rotation: Rotation, result_shape: Shape) -> Tensor:
    leading = _leading_shape(rotation, result_shape)
    x = build.reshape(rotation.source.tensor, (*leading, rotation.source.width))
    if rotation.source.width > rotation.width:
        x = build.columns(x, rotation.first_column, rotation.first_column + rotation.width)
    sin, cos = (_table(build, table, leading) for table in (rotation.sin, rotation.cos))
    return write_rope(build, x, sin, cos, rotation.mode, result_shape)


def write_rope(build: Build, x: Tensor, sin: Tensor, cos: Tensor, mode: RoPEMode, result_shape: Shape) -> Tensor:
    """onert takes any ROPE whose inputs all have rank 4, and reads only the tables' first row."""
    tables = [sin, cos]
    is_specified = mode is RoPEMode.GPT_NEOX and x.dtype is TensorType.FLOAT32 and all(map(has_one_row, tables))
    if is_specified and (len(x.shape) <= _SPECIFIED_RANK or x.shape.count(None) < 2):
        x = build.reshape(x, _at_rank_4(x.shape))
        tables = [_shared_reshape(build, table, (1, 1, 1, table.shape[-1])) for table in tables]
    elif all(len(tensor.shape) == _SPECIFIED_RANK for tensor in (x, *tables)):
        if droppable := [index for index, table in enumerate(tables) if table.shape[0] == 1]:
            index = max(droppable, key=lambda index: _reshapes_for_free(build, tables[index]))
            tables[index] = _shared_reshape(build, tables[index], tables[index].shape[1:])
        else:
            x = build.reshape(x, (1, *x.shape))
    result = build.op(Opcode.ROPE, x, *tables, mode=mode)
    return result if _agrees(result.shape, result_shape) else build.reshape(result, result_shape)


def _reshapes_for_free(build: Build, tensor: Tensor) -> bool:
    return tensor.is_constant or build.scope.before_reshapes(tensor) is not tensor


def _agrees(shape: Shape, wanted: Shape) -> bool:
    """Whether `shape` is `wanted`, but for unknown sizes that the file knows."""
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(a == b or (a is None and b != 1) for a, b in pairs)


def _origin(build: Build, tensor: Tensor, shape: Shape) -> Tensor:
    """The earliest tensor from which one reshape gives `tensor`'s values in this shape."""
    return build.scope.before_reshapes(tensor) if shape.count(None) < 2 else tensor


def _at_rank_4(shape: Shape) -> Shape:
    return (1, 1, product(shape[:-3]), *shape[-3:])[-_SPECIFIED_RANK:]


def _shared_reshape(build: Build, tensor: Tensor, shape: Shape) -> Tensor:
    if tensor.shape == shape:
        return tensor
    source = _origin(build, tensor, shape)
    return build.once(("reshape", source, shape), lambda: build.reshape(source, shape))


def _leading_shape(rotation: Rotation, result_shape: Shape) -> Shape:
    """The rotation's rows, with axes of size 1 where they save a reshape."""
    source = rotation.source
    for shape, width in ((result_shape, rotation.width), (source.tensor.shape, source.width)):
        rows = without_ones(shape[:-1])
        if shape[-1:] == (width,) and _agrees(rotation.rows, rows):
            return _spread(rotation.rows, shape[:-1])
    return rotation.rows


def _spread(rows: Shape, like: Shape) -> Shape:
    sizes = iter(rows)
    return tuple([1 if size == 1 else next(sizes) for size in like])


def _without_leading_ones(shape: Shape) -> Shape:
    return _without_leading_ones(shape[1:]) if len(shape) > 1 and shape[0] == 1 else shape


def _lined_up(build: Build, source: TableSource, leading: Shape, *, as_given: bool = False) -> Tensor:
    """A table's source with its columns on one axis, and its rows where they broadcast against x's."""
    shape, tensor = (*_spread(source.rows, leading), source.width), source.tensor
    for each in (tensor,) if as_given else (_origin(build, tensor, shape), tensor):
        if len(each.shape) <= len(shape) and _without_leading_ones(each.shape) == _without_leading_ones(shape):
            return each
    return _shared_reshape(build, tensor, _without_leading_ones(shape))


def _table(build: Build, table: TablePlan, leading: Shape) -> Tensor:
    """A full-width table with the signs that ROPE expects, made once for all the layers that use it."""
    first, width = table.sources[0], len(table.columns)
    in_order = len(table.sources) == 1 and first.width == width and bool((table.columns == np.arange(width)).all())
    if in_order and table.signs.min() > 0:
        return _lined_up(build, first, leading, as_given=True)

    def make() -> Tensor:
        values = [build.scope.value(source.tensor) for source in table.sources]
        constants = [value for value in values if value is not None]
        if len(constants) == len(values):
            return build.constant(_folded(table, constants, leading), first.tensor.dtype)
        wide = _lined_up(build, first, leading) if in_order else _widened(build, table, leading)
        if table.signs.min() > 0:
            return wide
        if table.signs.max() < 0:
            return build.op(Opcode.NEG, wide)
        return build.op(Opcode.MUL, wide, build.constant(table.signs, wide.dtype))

    # Exporters reshape one table again for each layer; those are all the same table.
    origins = tuple((_origin(build, s.tensor, s.rows), _spread(s.rows, leading), s.width) for s in table.sources)
    return build.once(("table", origins, *(array.tobytes() for array in table[1:])), make)


def _folded(table: TablePlan, values: list[Array], leading: Shape) -> Array:
    wide = np.zeros((), values[0].dtype)
    for owner, (source, value) in enumerate(zip(table.sources, values, strict=True)):
        rows, is_own = value.reshape(*static(_spread(source.rows, leading)), source.width), table.owners == owner
        wide = np.where(is_own, rows[..., np.where(is_own, table.columns, 0)], wide)
    return np.where(table.signs < 0, -wide, wide).reshape(static(_without_leading_ones(wide.shape)))


def _widened(build: Build, table: TablePlan, leading: Shape) -> Tensor:
    def columns_of(owner: int) -> Tensor:
        source = _lined_up(build, table.sources[owner], leading)
        columns = np.where(table.owners == owner, table.columns, 0).tolist()
        if columns == 2 * list(range(table.sources[owner].width)):
            return build.op(Opcode.CONCATENATION, source, source, axis=len(source.shape) - 1)
        return build.op(Opcode.GATHER, source, columns, axis=len(source.shape) - 1)

    wide = columns_of(0)
    for owner in range(1, len(table.sources)):
        # Unlike a concatenation, this broadcasts the sources against each other as their MULs did.
        wide = build.op(Opcode.SELECT_V2, table.owners == owner, columns_of(owner), wide, dtype=wide.dtype)
    return wide
