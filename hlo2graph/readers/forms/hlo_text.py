"""HLO text. XLA parses it, once we have rewritten what its parser would reject or make up."""

from __future__ import annotations

import re
from collections.abc import Iterator

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module, opcodes
from hlo2graph.readers.forms import proto
from hlo2graph.readers.forms.devices import Stated
from hlo2graph.readers.forms.proto.module import ELIDED_TARGET
from hlo2graph.xla import child, hlo, versions

_COMMENT = r"//.*|/\*(?s:.*?)(?:\*/|\Z)"
_OPAQUE = rf'"(?:[^"\\]++|\\.)*+"?|{_COMMENT}'  # strings and comments
_CONSTANT = re.compile(rf"{_OPAQUE}|(?P<constant>(?<![\w.-])constant(?:\s|{_COMMENT})*+\()")
_IN_CONSTANT = re.compile(rf"{_OPAQUE}|[()]|\.\.\.")
_ELEMENT = re.compile(rf"{_OPAQUE}|(?<![\w.-])(?P<tuple>[\w.-]++)(?P<path>(?:#\d+)+)")
_ORDER = re.compile(rf"{_OPAQUE}|,\s*order=(?P<order>TOTAL|PARTIAL)\b")
_COMPLAINT = re.compile(r"was parsing (\d+):(\d+): error: (.*)")
_UNKNOWN = re.compile(r'Unknown (opcode): ([\w-]+)|unexpected (attribute) "([\w-]+)"')
_AS_PROTO = "export a binary HloModuleProto, which any version can read"


def read(text: str, *, whole: bool = True) -> Module:
    if not whole or not re.search(r"\bENTRY\b", text):
        # Without an ENTRY, XLA would take the last computation for the program.
        lack = "with a bracket still open" if not whole else "before any ENTRY computation"
        cut_off = ConversionError(
            f"the HLO text is cut off: it ends at line {len(text.splitlines())}, {lack}",
            fix="save the whole text; a terminal or a logger may have truncated it",
        )
        if whole or not text.rstrip().endswith("\n}"):
            raise cut_off
    lines = list(_spell_out_elements(_respell_order(_mark_elided(text))))
    try:
        serialized = child.call(hlo.parse_text, "\n".join(line for _, line in lines))
    except ConversionError as error:
        if error.fix is not None:  # an abort, and not the parser's complaint
            raise
        raise _syntax_error(error.reason, lines) from None
    header = text.lstrip().partition("\n")[0]
    counts = _count("replica_count", header), _count("num_partitions", header)
    return proto.read(serialized, "HLO text", Stated(*counts))


def _count(name: str, header: str) -> int:
    match = re.search(rf"\b{name}=(\d{{1,9}})", header)
    return int(match[1]) if match else 1


def _mark_elided(text: str) -> str:
    """XLA would fill `constant({...})` with made-up values, so make it a call that we know."""
    if "..." not in text:
        return text
    pieces, kept, at = [], 0, 0
    while match := _CONSTANT.search(text, at):
        at = match.end()
        if not match["constant"]:
            continue
        depth, elided = 1, False
        while depth and (token := _IN_CONSTANT.search(text, at)):
            depth += (token[0] == "(") - (token[0] == ")")
            elided |= token[0] == "..."
            at = token.end()
        if elided:
            call = f'custom-call(), custom_call_target="{ELIDED_TARGET}"'
            pieces += [text[kept : match.start()], call, "\n" * text.count("\n", match.start(), at)]
            kept = at
    return "".join([*pieces, text[kept:]])


def _respell_order(text: str) -> str:
    """Newer XLA writes a comparison's `order=`, where ours knows only its `type=`."""
    spellings = {"TOTAL": ", type=TOTALORDER", "PARTIAL": ""}
    if "order=" not in text:
        return text
    return _ORDER.sub(lambda match: spellings.get(match["order"], match[0]), text)


def _spell_out_elements(text: str) -> Iterator[tuple[int, str]]:
    """Lines with their numbers. Newer XLA writes `%x#1` in place of a get-tuple-element."""
    defined: set[str] = set()
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip().startswith("}"):
            defined.clear()
        if "#" in line:
            for match in _ELEMENT.finditer(line):
                name = match["tuple"]
                for index in (match["path"] or "").split("#")[1:]:
                    whole, name = name, f"{name}-{index}"
                    if name not in defined:
                        defined.add(name)
                        yield number, f"%{name} = get-tuple-element(%{whole}), index={index}"
            line = _ELEMENT.sub(lambda m: m[0].replace("#", "-") if m["path"] else m[0], line)
        yield number, line


def _syntax_error(message: str, lines: list[tuple[int, str]]) -> ConversionError:
    match = _COMPLAINT.search(message)
    newer = f"if XLA wrote this text itself, {versions.upgrade()}, or {_AS_PROTO}"
    if match is None:
        return ConversionError(f"the HLO text is malformed: {_short(message)}", fix=newer)
    number, line = lines[min(max(int(match[1]), 1), len(lines)) - 1]
    if unknown := _UNKNOWN.search(message):
        kind, name = filter(None, unknown.groups())
        if name in opcodes.OPCODES or name == "is_stable":  # so it is no slip of the pen
            return versions.newer_file(f"line {number} has the {kind} {name}", _AS_PROTO)
    column = int(match[2])
    start = max(0, column - 60)
    return ConversionError(
        f"syntax error in the HLO text at line {number}, column {column}: {_short(match[3])}\n"
        f"  near  {_short(line[start : start + 120])}",
        fix=f"correct that line; {newer}",
    )


def _short(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text.strip()[:300])
