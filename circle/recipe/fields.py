"""The schema's tables from blocks of text, and back. No table needs code of its own."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from circle.recipe.dialect import DEFAULTS, FIELD_NAMES
from circle.recipe.syntax import Message, RecipeError, Word, quote
from circle.support.errors import CircleError
from circle.support.tables import Field, Kind, OpenEnum, Table
from circle.support.text import name_bytes

T = TypeVar("T", bound=Table)
E = TypeVar("E", bound=OpenEnum)

_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]{1,16}|[0-9]{1,20})")


def read_bool(word: Word) -> bool:
    truth = _TRUTHS.get(word.text.strip().lower())
    if truth is None:
        raise RecipeError(word.at, f"expected true or false, found '{word.text:.40}'")
    return truth


def read_float(word: Word) -> float:
    text = word.text.strip().lower()
    try:
        return float(text if text.endswith("inf") else text.removesuffix("f"))
    except ValueError:
        raise RecipeError(word.at, f"expected a number, found '{word.text:.40}'") from None


def read_int(word: Word, code: str = "i") -> int:
    """An integer that fits the `struct` code."""
    text = word.text.strip()
    if not _INTEGER.fullmatch(text):
        raise RecipeError(word.at, f"expected a whole number, found '{word.text:.40}'")
    digits = text.lstrip("+-")
    # As in C and in protobuf, a leading zero means octal; but an argument in quotes is decimal.
    is_octal = not word.quoted and re.fullmatch("0[0-7]+", digits)
    number = int(text, 16 if digits[:2] in ("0x", "0X") else 8 if is_octal else 10)
    try:
        struct.pack(code, number)
    except struct.error:
        raise RecipeError(word.at, f"{number} is out of range here") from None
    return number


def read_enum(word: Word, enum: type[E], code: str = "b") -> E:
    if _INTEGER.fullmatch(word.text):
        member = enum(read_int(word, code))
        if member.is_known:
            return member
        choices = ", ".join(f"{each.name} ({each.value})" for each in enum)
        raise RecipeError(word.at, f"{word.text} is no {enum.__name__}; the choices are {choices}")
    try:
        member = enum.parse(word.text)
    except CircleError as error:
        raise RecipeError(word.at, str(error)) from None
    read_int(Word(str(int(member)), word.at), code)
    return member


def _read_scalar(word: Word, field: Field) -> Any:
    if isinstance(field.enum, type) and issubclass(field.enum, OpenEnum):
        return read_enum(word, field.enum, field.code)
    if field.code != "f":
        return read_bool(word) if field.code == "?" else read_int(word, field.code)
    with np.errstate(over="ignore"):
        number = read_float(word)
        if math.isfinite(number) and not np.isfinite(np.float32(number)):
            raise RecipeError(word.at, f"{word.text} is too large for FLOAT32")
    return number


def read_table(message: Message | None, table: type[T], extra: Mapping[str, Any] = {}) -> T:
    """A table with ONE's defaults. Fields go by their schema names or by ONE's."""
    values = {**DEFAULTS.get(table, {}), **extra}
    fields = {field.name: field for field in table.FIELDS if field.kind is not Kind.UNION}
    fields |= {alias: fields[name] for alias, name in FIELD_NAMES.items() if name in fields}
    given: set[str] = set()
    for name in message.only(fields, table.__name__).fields if message else ():
        field = fields[name]
        assert message
        if field.name in given:
            raise RecipeError(message.positions[name], f"'{field.name}' is given twice")
        given.add(field.name)
        if field.kind is Kind.VECTOR:
            values[field.name] = [_read_scalar(word, field) for word in message.words(name)]
        elif field.kind is Kind.SCALAR:
            values[field.name] = _read_scalar(message.required(name, table.__name__), field)
        else:
            text = message.required(name, table.__name__).text
            values[field.name] = text if field.kind is Kind.STRING else name_bytes(text)
    return table(**values)


def float_text(value: float) -> str:
    """The fewest digits that read back as the same FLOAT32."""
    return str(np.float32(value))


def scalar_text(value: object) -> str:
    if isinstance(value, OpenEnum):
        return value.name
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        return quote(value.decode("ascii", "surrogateescape"))
    return quote(value) if isinstance(value, str) else float_text(value) if isinstance(value, float) else str(value)


def repeated(name: str, values: Any) -> str:
    return " ".join([f"{name}: {scalar_text(value)}" for value in values])


def block(name: str, *parts: str) -> str:
    return " ".join([name, "{", *filter(None, parts), "}"])


def table_text(table: Table) -> str:
    """The fields that differ from what a recipe would assume, by ONE's names."""
    assumed, parts = type(table)(**DEFAULTS.get(type(table), {})), []
    spelled = {name: alias for alias, name in FIELD_NAMES.items() if not alias.startswith("adj_")}
    for field in table.FIELDS:
        value, name = getattr(table, field.name), spelled.get(field.name, field.name)
        differs = repr(value) != repr(getattr(assumed, field.name)) or field.name == "mode"
        if field.kind is Kind.VECTOR:
            parts.append(repeated(name, value or ()))
        elif field.kind is not Kind.UNION and differs and value is not None:
            parts.append(f"{name}: {scalar_text(value)}")
    return " ".join(filter(None, parts))
