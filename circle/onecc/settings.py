"""Reading a `.cfg` file. It is data: nothing in it is executed, and it sets no environment variable."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping

from circle.support import limits
from circle.support.errors import CircleError, StrPath, about, nearest, suggestion
from circle.support.ini import parse_ini
from circle.support.text import read_text

_TRUE = ("true", "yes", "on", "y", "1")
_FALSE = ("false", "no", "off", "n", "0", "")
_REFERENCE = re.compile(r"%%|%\(([^()%]*)\)s")
_DEFAULTS = "default"
_MOST_NESTING = 10
_LONGEST_VALUE = 1 << 16


class Section:
    """The keys of one tool. Each is taken once, so that what remains can be refused."""

    def __init__(self, name: str, values: Mapping[str, str], defaults: Mapping[str, str] | None = None) -> None:
        self.name = name
        self._values = {**(defaults or {}), **{key_of(key): value for key, value in values.items()}}
        self._spellings = {key_of(key): key for key in values}
        self._asked: set[str] = set()
        self._expansions: dict[str, str] = {}

    def override(self, values: Mapping[str, str]) -> None:
        for key, value in values.items():
            self._values[key_of(key)] = value.replace("%", "%%")
            self._spellings[key_of(key)] = key

    def text(self, key: str, default: str = "") -> str:
        self._asked.add(key)
        with about(key):
            return _unquoted(self._expanded(self._values.get(key_of(key), ""), 0)) or default

    def required(self, key: str) -> str:
        if not self.text(key):
            near = nearest(key, self.remaining(), cutoff=0.9)
            raise CircleError(f"{key} is missing" + (f"; is '{near}' misspelled?" if near else ""))
        return self.text(key)

    def path(self, key: str) -> str:
        path = self.required(key)
        if "\n" in path:
            raise CircleError(f"{key}: an indented line continues it; expected NAME=VALUE there")
        return os.path.expanduser(path)

    def optional_path(self, key: str) -> str | None:
        return self.path(key) if self.text(key) else None

    def switch(self, key: str) -> bool:
        word = self.text(key).lower()
        if word not in _TRUE + _FALSE:
            raise CircleError(f"{key}: expected True or False, and got '{self.text(key)}'")
        return word in _TRUE

    def number(self, key: str, default: float | None = None) -> float:
        text = self.required(key) if default is None else self.text(key, str(default))
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise CircleError(f"{key}: expected a number such as 0.5, and got '{text}'")
        return number

    def has(self, key: str) -> bool:
        return key_of(key) in self._spellings

    def remaining(self) -> list[str]:
        """The keys that nothing has asked for, as the file spells them."""
        asked = set(map(key_of, self._asked))
        return [spelling for key, spelling in self._spellings.items() if key not in asked]

    def refuse(self, keys: Iterable[str], advice: str = "") -> None:
        """These are ONE's, and we lack them. It is no error to turn one off."""
        for key in keys:
            if self.text(key).lower() not in _FALSE:
                raise CircleError(f"ONE's {key} is not supported here{advice}")

    def require_all_known(self) -> None:
        self.switch("verbose")
        for key in self.remaining():
            raise CircleError(f"unknown key '{key}'{suggestion(key, self._asked)}")

    def _expanded(self, value: str, depth: int) -> str:
        """As in ONE, `%(key)s` stands for another value of the section, or of `[DEFAULT]`."""
        pieces = []
        length = 0
        start = 0
        for match in _REFERENCE.finditer(value):
            pieces += [value[start : match.start()], self._referred(match[1], depth)]
            start = match.end()
            length += len(pieces[-1])
            if length > _LONGEST_VALUE:
                raise CircleError(f"it grows past the limit of {_LONGEST_VALUE:,} characters")
        return "".join([*pieces, value[start:]])

    def _referred(self, key: str | None, depth: int) -> str:
        if key is None:
            return "%"
        if key_of(key) not in self._values:
            raise CircleError(f"it refers to '{key}', which is not set")
        if depth == _MOST_NESTING:
            raise CircleError(f"its references nest deeper than the limit of {_MOST_NESTING}")
        self._asked.add(key)
        if key not in self._expansions:
            self._expansions[key] = self._expanded(self._values[key_of(key)], depth + 1)
        return self._expansions[key]


def key_of(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def _unquoted(value: str) -> str:
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
    return value[1:-1] if is_quoted else value


def read_sections(path: StrPath) -> dict[str, Section]:
    """By their names in lower case."""
    text = read_text(path, limits.CFG_BYTES)
    with about(path):
        sections = _parse(text)
    defaults = {key_of(key): value for key, value in sections.pop(_DEFAULTS, {}).items()}
    return {name: Section(name, values, defaults) for name, values in sections.items()}


def _parse(text: str) -> dict[str, dict[str, str]]:
    sections: dict[str, dict[str, str]] = {}
    for title, values in parse_ini(_lines(text), "onecc").items():
        name = key_of(title).replace("_", "-")
        if name in sections or len(set(map(key_of, values))) < len(values):
            raise CircleError(f"[{title}], or a key in it, is given twice")
        sections[name] = values
    return sections


def _lines(text: str) -> Iterator[str]:
    """An indented line continues the value above it only if it is no key and no section."""
    for number, line in enumerate(text.split("\n"), start=1):
        if len(line) > limits.CFG_LINE:
            raise CircleError(f"line {number} is longer than the limit of {limits.CFG_LINE:,} characters")
        stands_alone = re.match(r"\s*(\[|[\w-]+\s*[=:])", line)
        yield line.strip() if stands_alone else line.rstrip()
