"""The syntax that ONE's `.part` and `.cfg` files share."""

from __future__ import annotations

import configparser
from collections.abc import Callable, Iterable, Sequence

from circle.support.errors import CircleError


def parse_ini(
    lines: Iterable[str], usual_section: str, *, delimiters: Sequence[str] = "=:", key_of: Callable[[str], str] = str
) -> dict[str, dict[str, str]]:
    """The values of each section, as they are written. `[DEFAULT]` is a section like any other."""
    parser = configparser.RawConfigParser(
        delimiters=tuple(delimiters), default_section="\n", inline_comment_prefixes=("#", ";")
    )
    parser.optionxform = key_of  # type: ignore[method-assign, assignment]
    try:
        parser.read_string("\n".join(lines))
    except configparser.MissingSectionHeaderError as error:
        raise CircleError(f"line {error.lineno}: expected a section such as [{usual_section}]") from None
    except configparser.ParsingError as error:
        raise CircleError(f"line {error.errors[0][0]}: expected NAME=VALUE") from None
    except (configparser.DuplicateOptionError, configparser.DuplicateSectionError) as error:
        raise CircleError(f"line {error.lineno}: '{getattr(error, 'option', error.section)}' is given twice") from None
    return {title: dict(parser[title]) for title in parser.sections()}
