"""HLO text. XLA parses it, once we have rewritten what its parser would reject or make up."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator

from hlo2graph.errors import ConversionError, ConversionWarning
from hlo2graph.hlo import Input, Module, Output, opcodes
from hlo2graph.readers.forms import proto
from hlo2graph.readers.forms.devices import Stated
from hlo2graph.readers.forms.proto.module import ELIDED_TARGET
from hlo2graph.xla import child, hlo, versions

_COMMENT = r"//.*|/\*(?s:.*?)(?:\*/|\Z)"
_OPAQUE = rf'"(?:[^"\\]++|\\.)*+"?|{_COMMENT}'  # strings and comments
_CONSTANT = re.compile(rf"{_OPAQUE}|(?P<constant>(?<![\w.-])constant(?:\s|{_COMMENT})*+\()")
_IN_CONSTANT = re.compile(rf"{_OPAQUE}|[()]|\.\.\.")
_ELEMENT = re.compile(rf"{_OPAQUE}|(?<![\w.-])(?P<tuple>[\w.-]++)(?P<path>(?:#\d+)+)")
_ENTRY = re.compile(rf"{_OPAQUE}|(?P<entry>\bENTRY\b)")
_INSTRUCTION = re.compile(r"[\])}]\s+[\w-]+\(")
_SIGNATURE_FIRST = re.compile(r"\s*+%?[\w.-]++\s*+\(")
_SPELLINGS = {
    # Newer XLA writes a comparison's `order=`, where an older one knows only its `type=`.
    "order=TOTAL": ", type=TOTALORDER",
    "order=PARTIAL": "",
    "api_version=API_VERSION_UNSPECIFIED": "",  # XLA prints this, and refuses to read it
}
_RESPELLED = re.compile(rf"{_OPAQUE}|,\s*(?P<attribute>{'|'.join(_SPELLINGS)})\b")
_COMPLAINT = re.compile(r"was parsing (\d+):(\d+): error: (.*)")
_UNKNOWN = re.compile(r'Unknown (opcode): ([\w-]+)|unexpected (attribute) "([\w-]+)"')
_AS_PROTO = "export a binary HloModuleProto, which any version can read"


def read(text: str, *, whole: bool = True) -> Module:
    if not whole and not text.rstrip().endswith("\n}"):
        raise _cut_off(text, "with a bracket still open")
    has_entry = any(match["entry"] for match in _ENTRY.finditer(text))
    if not has_entry and not _INSTRUCTION.search(text):
        raise _cut_off(text, "before any computation")
    lines = list(_spell_out_elements(_respell(_mark_elided(text))))
    if _SIGNATURE_FIRST.match(text):  # XLA would take it for an instruction
        lines.insert(0, (1, "HloModule main"))
    try:
        serialized = child.call(hlo.parse_text, "\n".join(line for _, line in lines))
    except ConversionError as error:
        if error.fix is not None:  # an abort, and not the parser's complaint
            raise
        raise _syntax_error(error.reason, lines) from None
    header = text.lstrip().partition("\n")[0]
    counts = _count("replica_count", header), _count("num_partitions", header)
    module = proto.read(serialized, "HLO text", Stated(*counts))
    if not has_entry:
        _doubt_entry(module, text)
    return module


def _count(name: str, header: str) -> int:
    match = re.search(rf"\b{name}=(\d{{1,9}})", header)
    return int(match[1]) if match else 1


def _cut_off(text: str, where: str) -> ConversionError:
    return ConversionError(
        f"the HLO text is cut off: it ends at line {len(text.splitlines())}, {where}",
        fix="save the whole text; a terminal or a logger may have truncated it",
    )


def _doubt_entry(module: Module, text: str) -> None:
    """XLA takes the last computation for the program. The header may show that it is not."""
    if declared := re.search(r"entry_computation_layout=\{((?:[^{}]++|\{[^{}]*+\})*+)", text):
        found = re.findall(r"\b(?!token)\w+\[[^\]]*\]", declared[1].replace(" ", ""))
        ports: list[Input | Output] = [*module.inputs, *module.outputs]
        if found != [str(port.shape) for port in ports]:
            raise _cut_off(text, "before the ENTRY computation that its first line declares")
    warnings.warn(
        f"the HLO text has no ENTRY, so its last computation, {module.entry.name}, is taken for "
        "the program, as XLA does. Check that the text is not cut off",
        ConversionWarning,
        stacklevel=2,
    )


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


def _respell(text: str) -> str:
    if not any(word in text for word in _SPELLINGS):
        return text
    return _RESPELLED.sub(lambda match: _SPELLINGS.get(match["attribute"], match[0]), text)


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
