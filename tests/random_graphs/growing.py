"""The steps, and growing a graph by them."""

import functools
import importlib
import pkgutil
import random

from random_graphs.dimensions import element_counts
from random_graphs.sketch import UnsuitableError, Value

_WEIGHTS = {}


def step(weight=1):
    """Register a function of a `Sketch` that returns a value, a list of them, or None."""

    def register(function):
        _WEIGHTS[function] = weight
        return function

    return register


@functools.cache
def all_steps():
    """Each step with its weight, in an order that does not depend on who imported what."""
    package = importlib.import_module("random_graphs.steps")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return dict(sorted(_WEIGHTS.items(), key=lambda entry: (entry[0].__module__, entry[0].__name__)))


def _attempt(sketch, function, seed):
    sketch.random = random.Random(seed)
    try:
        results = function(sketch)
    except UnsuitableError:
        return []
    return [results] if isinstance(results, Value) else list(results or ())


def take_step(sketch, seed):
    """Add one random step, and return its name."""
    chance = random.Random(seed)
    steps = all_steps()
    (function,) = chance.choices(list(steps), steps.values())
    return take(sketch, function, chance)


def take(sketch, function, chance):
    """Add this step, and return its name.

    Some are taken twice, alike but for their slips and numbers. That makes duplicates, and look-alikes that a
    cache or a merge must tell apart.
    """
    structure = chance.getrandbits(32)
    results = _attempt(sketch, function, structure)
    if chance.random() < 0.2:
        results += _attempt(sketch, function, structure)
    for value in results:
        is_usable = min(element_counts(value.shape)) > 0 and not value.tensor.is_quantized
        (sketch.pool if is_usable else sketch.outputs).append(value)
    return function.__name__
