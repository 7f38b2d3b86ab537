"""`hlo2graph ops`."""

from __future__ import annotations

import argparse
import re
import textwrap
from collections import defaultdict
from typing import Any

from hlo2graph.cli import console
from hlo2graph.cli.console import Styled

_EXAMPLES = """\
examples:
  hlo2graph ops
  hlo2graph ops --markdown"""
# A library, LAPACK's letter for a type, a routine, and the mark of its newer form.
_PARTS = re.compile(r"([a-z]+[_.])?((?:(?<=lapack_)|(?<=blas_))[sdcz])?(.+?)(_ffi)?")
_FOLDERS = re.compile(r"^hlo2graph\.(lowering\.(ops\.|custom_calls\.)?)?")


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "ops",
        help="list the ops and custom calls that convert",
        description="List the ops and custom calls that convert, and those refused by name.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("--markdown", action="store_true", help="print the tables of the manual")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    for title, heading, rows in _sections():
        if args.markdown:
            lines = [f"| {label} | `{'`, `'.join(_patterns(names))}` |" for label, names in rows]
            table = "\n".join([f"| {heading} | names |", "|---|---|", *lines])
            console.say(f"## {title}\n\n{table}\n", always=True)
            continue
        console.say(Styled(title, "bold"), always=True)
        for label, names in rows:
            text = f"{label}: {' '.join(names)}"
            wrapped = textwrap.wrap(text, 94, subsequent_indent="    ", break_on_hyphens=False)
            console.say("\n".join(f"  {line}" for line in wrapped), always=True)
    return 0


def _patterns(names: list[str]) -> list[str]:
    """Exactly these names, with a shell's braces where several differ in one part."""
    parts = [match.groups("") for match in map(_PARTS.fullmatch, names) if match]
    for place in (3, 1, 0, 2):
        choices = defaultdict(list)
        for each in parts:
            choices[each[:place], each[place + 1 :], "" if each[0] else each].append(each[place])
        parts = [
            (*before, found[0] if len(found) == 1 else f"{{{','.join(sorted(found))}}}", *after)
            for (before, after, _), found in choices.items()
        ]
    return sorted(map("".join, parts), key=lambda pattern: pattern.lstrip("{"))


def _sections() -> list[tuple[str, str, list[tuple[str, list[str]]]]]:
    from hlo2graph.lowering.registry import CUSTOM_CALLS, REFUSED, RULES

    def grouped(labels: dict[str, str]) -> list[tuple[str, list[str]]]:
        return [
            (label, sorted(name for name in labels if labels[name] == label))
            for label in sorted(set(labels.values()))
        ]

    def families(rules: dict[str, Any]) -> dict[str, str]:
        """A rule's family is the file or folder that holds it."""
        homes = {name: _FOLDERS.sub("", rule.__module__) for name, rule in rules.items()}
        return {name: home.split(".")[0].replace("_", " ") for name, home in homes.items()}

    return [
        ("Ops", "family", grouped(families(RULES))),
        ("Custom calls", "family", grouped(families(CUSTOM_CALLS))),
        ("Refused by name", "reason", grouped({name: why for name, (why, _) in REFUSED.items()})),
    ]
