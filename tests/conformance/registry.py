"""Which function draws the cases of each opcode, and for which types."""

from typing import Any, NamedTuple

from conformance.draft import Types


class Family(NamedTuple):
    draw: Any
    types: list[Types]


FAMILIES = {}


def plain(*kinds):
    return [Types(kind) for kind in kinds]


FLOAT = plain("FLOAT32")
SCALED = plain("scaled INT8", "scaled UINT8", "scaled INT16")
REAL = FLOAT + plain("FLOAT16") + SCALED
NUMBERS = REAL + plain("INT32", "INT64", "INT8", "UINT8", "INT16")
BOOL = plain("BOOL")
EVERY = NUMBERS + BOOL + plain("FLOAT64", "UINT32", "STRING")


def family(opcodes, types):
    def register(draw):
        FAMILIES.update(dict.fromkeys(opcodes.split(), Family(draw, types)))
        return draw

    return register
