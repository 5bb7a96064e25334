"""Shapes whose dimensions may differ between the two runs of a model."""

import itertools
import math
import operator
from dataclasses import dataclass

RUNS = range(2)


@dataclass(frozen=True)
class Unknown:
    """A dimension that the model does not state, with its size in each run. It adds and multiplies like a number."""

    sizes: tuple[int, ...]

    def __add__(self, other):
        return in_each_run(operator.add, self, other)

    def __mul__(self, other):
        return in_each_run(operator.mul, self, other)

    __radd__ = __add__
    __rmul__ = __mul__


def is_known(*dimensions):
    return not any(isinstance(dimension, Unknown) for dimension in dimensions)


def size_in(run, dimension):
    return dimension if is_known(dimension) else dimension.sizes[run]


def shape_in(run, shape):
    return tuple(size_in(run, dimension) for dimension in shape)


def in_each_run(function, *dimensions):
    """The dimension that a function of sizes gives."""
    if is_known(*dimensions):
        return function(*dimensions)
    return Unknown(tuple(function(*shape_in(run, dimensions)) for run in RUNS))


def element_counts(shape):
    return [math.prod(shape_in(run, shape)) for run in RUNS]


def known_or(filler, shape):
    """The shape with `filler` for each unknown dimension."""
    return tuple(dimension if is_known(dimension) else filler for dimension in shape)


def _widest(*sizes):
    return next((size for size in sizes if size != 1), 1)


def broadcast(*shapes):
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(in_each_run(_widest, *column) for column in columns)[::-1]


def replaced(shape, axis, *dimensions):
    """The shape with any number of dimensions in the place of one axis."""
    axis %= len(shape)
    return (*shape[:axis], *dimensions, *shape[axis + 1 :])


def inserted(shape, axis, dimension):
    return (*shape[:axis], dimension, *shape[axis:])
