"""Write the tables at the end of passes.md from the passes: python docs/passes.py"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from circle.passes import O1, PASSES
from circle.passes.listing import description, is_in_o1
from circle.rewrite.rules import Pass

PAGE = Path(__file__).with_name("passes.md")
MARK = "<!-- docs/passes.py generates the rest. Do not edit it. -->\n"


def _table(title: str, passes: Iterable[Pass]) -> str:
    rows = [f"| `--{each.flag}` | {description(each)} | {each.condition} |\n".replace("*", "\\*") for each in passes]
    return f"\n## {title}\n\n| Flag | Does | Only if |\n|---|---|---|\n{''.join(rows)}"


def page() -> str:
    introduction = PAGE.read_text().partition(MARK)[0]
    parts = [each for each in PASSES.values() if is_in_o1(each) and each not in O1]
    others = [each for each in PASSES.values() if not is_in_o1(each)]
    tables = [_table("In -O1", O1), _table("Parts of those, under ONE's flags", parts), _table("By name only", others)]
    return introduction + MARK + "".join(tables)


if __name__ == "__main__":
    PAGE.write_text(page())
