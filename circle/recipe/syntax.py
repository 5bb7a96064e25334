"""Protobuf's text format, parsed into a tree that remembers where everything was written.

protobuf's own parser forgets positions, so it could not point at a misspelt operand or a bad filler.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from circle.support import limits
from circle.support.errors import CircleError, suggestion
from circle.support.text import name_bytes, printable

_TOKEN = re.compile(
    r"""\s*(?:(?P<comment>\#[^\n]*)
      |(?P<string>"[^"\\\n]*(?:\\.[^"\\\n]*)*"|'[^'\\\n]*(?:\\.[^'\\\n]*)*')
      |(?P<word>[-+]?[\w.]+(?:(?<=[0-9.][eE])[-+]\w+)?)
      |(?P<mark>\S)|(?P<end>\Z))""",
    re.VERBOSE,
)
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))")
_SIMPLE_ESCAPES = dict(zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True))
_CLOSERS = {"{": "}", "<": ">"}
_CURLY_QUOTES = ("\u201c", "\u201d", "\u2018", "\u2019")

# Takes an offset in the text, and what is odd there.
Warn = Callable[[int, str], None]


class RecipeError(CircleError):
    """A mistake at an offset in the text. The compiler adds the file, the line and the column."""

    def __init__(self, at: int, message: str) -> None:
        super().__init__(message)
        self.at = at


class Word(NamedTuple):
    """A number or a name, or with `quoted` a string."""

    text: str
    at: int
    quoted: bool = False


class Message:
    """A block: the values of each field, and where the field first stands."""

    def __init__(self, at: int) -> None:
        self.at = at
        self.fields: dict[str, list[Word | Message]] = {}
        self.positions: dict[str, int] = {}

    def only(self, known: Collection[str], owner: str) -> Message:
        for name, at in self.positions.items():
            if name not in known:
                raise RecipeError(at, f"{owner} has no field '{name}'{suggestion(name, known)}")
        return self

    def words(self, name: str) -> list[Word]:
        values = self.fields.get(name, [])
        words = [value for value in values if isinstance(value, Word)]
        if len(words) != len(values):
            raise RecipeError(self.positions[name], f"'{name}' takes a value, not a {{ }} block")
        return words

    def messages(self, name: str) -> list[Message]:
        values = self.fields.get(name, [])
        blocks = [value for value in values if isinstance(value, Message)]
        if len(blocks) != len(values):
            raise RecipeError(self.positions[name], f"'{name}' takes a {{ }} block, not a value")
        return blocks

    def _require_once(self, name: str) -> None:
        if len(self.fields.get(name, ())) > 1:
            raise RecipeError(self.fields[name][1].at, f"'{name}' is given twice")

    def word(self, name: str) -> Word | None:
        self._require_once(name)
        return next(iter(self.words(name)), None)

    def message(self, name: str) -> Message | None:
        self._require_once(name)
        return next(iter(self.messages(name)), None)

    def required(self, name: str, owner: str) -> Word:
        word = self.word(name)
        if word is None:
            raise RecipeError(self.at, f"{owner} needs a '{name}'")
        return word

    def text(self, name: str) -> str | None:
        word = self.word(name)
        return word.text if word else None


def parse(text: str) -> Message:
    return _Parser(text).message(closer=None, at=0, depth=0)


def quote(text: str) -> str:
    """A string literal that reads back as the same bytes."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    if not escaped.isprintable():
        escaped = "".join(map(_octal_unless_printable, escaped))
    return f'"{escaped}"'


def _octal_unless_printable(character: str) -> str:
    if character.isprintable():
        return character
    return "".join(f"\\{byte:03o}" for byte in name_bytes(character))


def _unquote(literal: str, at: int) -> str:
    def resolve(escape: re.Match[bytes]) -> bytes:
        octal, hexadecimal, short, long, letter = escape.groups()
        try:
            if letter:
                return bytes([_SIMPLE_ESCAPES[letter[0]]])
            if short or long:
                return chr(int(short or long, 16)).encode()
            return bytes([int(octal, 8) if octal else int(hexadecimal, 16)])
        except (KeyError, ValueError, OverflowError):
            raise RecipeError(at, f"unknown escape {escape[0].decode(errors='replace')} in a string") from None

    if "\\" not in literal:
        return literal[1:-1]
    return _ESCAPE.sub(resolve, name_bytes(literal[1:-1])).decode("utf-8", "surrogateescape")


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = self._scan(text)
        self._values = 0
        self._advance()

    @staticmethod
    def _scan(text: str) -> Iterator[tuple[str, str, int]]:
        for token in _TOKEN.finditer(text):
            kind = token.lastgroup or "end"
            if kind != "comment":
                yield kind, token[kind], token.start(kind)

    def _advance(self) -> None:
        self._kind, self._text, self._at = next(self._tokens)

    def _skip(self, marks: str) -> bool:
        found = self._kind == "mark" and self._text in marks
        if found:
            self._advance()
        return found

    def _unexpected(self, wanted: str) -> RecipeError:
        if self._text in ('"', "'"):
            return RecipeError(self._at, "this string does not end on its line")
        found = "the end of the file" if self._kind == "end" else f"'{printable(self._text[:40])}'"
        hint = '; use straight quotes (")' if self._text in _CURLY_QUOTES else ""
        return RecipeError(self._at, f"expected {wanted}, found {found}{hint}")

    def _closes(self, closer: str | None) -> bool:
        return self._kind == "end" if closer is None else self._skip(closer)

    def message(self, closer: str | None, at: int, depth: int) -> Message:
        """The fields up to `closer`, or without one up to the end of the text."""
        if depth > limits.RECIPE_NESTING:
            raise RecipeError(at, f"blocks nest deeper than the limit of {limits.RECIPE_NESTING}")
        message = Message(at)
        while not self._closes(closer):
            if self._kind == "end":
                raise RecipeError(at, f"this block has no closing '{closer}'")
            if self._kind != "word":
                raise self._unexpected("a field's name")
            message.positions.setdefault(self._text, self._at)
            values = message.fields.setdefault(self._text, [])
            self._advance()
            if not self._skip(":=") and self._text not in ("{", "<", "["):
                raise self._unexpected("':' or '{'")
            if self._skip("["):
                values.extend(self._list(depth))
            else:
                values.append(self._value(depth))
            self._skip(",;")
        return message

    def _list(self, depth: int) -> Iterator[Word | Message]:
        while not self._skip("]"):
            yield self._value(depth)
            if not self._skip(",") and self._text != "]":
                raise self._unexpected("',' or ']'")

    def _value(self, depth: int) -> Word | Message:
        text = self._text
        at = self._at
        self._values += 1
        if self._values > limits.RECIPE_VALUES:
            raise RecipeError(at, f"more values than the limit of {limits.RECIPE_VALUES:,}")
        if self._skip("{<"):
            return self.message(_CLOSERS[text], at, depth + 1)
        if self._kind == "word":
            self._advance()
            return Word(text, at)
        if self._kind != "string":
            raise self._unexpected("a value")
        pieces = []
        while self._kind == "string":
            pieces.append(_unquote(self._text, self._at))
            self._advance()
        return Word("".join(pieces), at, quoted=True)
