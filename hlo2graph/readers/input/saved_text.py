"""Text as people save it: in any encoding, among log lines, in a Markdown fence, or as a `repr`.

What is cut away leaves blanks behind, so that a syntax error has the line and column of the file.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, cast

import charset_normalizer

from hlo2graph.errors import ConversionError

Kind = Literal["hlo", "mlir", "pbtxt", "json"]

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_LOOKALIKES = {"\u00a0": " ", "\u202f": " ", "\u200b": "", "\ufeff": ""}

_MLIR_MODULE = r'module(?: @[^\s{]+)? *(?:attributes *)?\{|"builtin\.module"\('
_MLIR = (
    rf'{_MLIR_MODULE}|(?:func\.|builtin\.)?func (?:public |private )?@|"func\.func"\('
    r"|[#!][\w.$]+ = [\w#!\[{\"]|sdy\.mesh @"
)
_STARTS = {
    # XLA's own log has lines such as "HloModule dump enabled with path prefix".
    "hlo": r"HloModule[ \t]+%?[\w.-]++(?![ \t]+\w+ [a-z]+ [a-z])",
    "mlir": _MLIR,
    "pbtxt": r"(?:name|entry_computation_name): *[\"']|(?:hlo_module|hlo|computations):? *\{",
    "json": r'\{(?= *"\w+" *:| *$)',
}
# These two start as so much else does, that they count only where this follows.
_EVIDENCE = {"pbtxt": r"computations:? *[{\[]", "json": r'"computations"\s*:'}
# What may come after a closed block, and still belong to the program.
_CONTINUES = {
    "hlo": re.compile(r"(?:ENTRY )?%?[\w.-]+ *(?:\(.*->.*)?\{|//|/\*"),
    "mlir": re.compile(
        rf"(?!{_MLIR_MODULE})(?:{_MLIR}|\{{-#|//|->|attributes\b|(?:at )?#loc|\{{$)"
    ),
    "pbtxt": re.compile(r"[a-z_]+(?::? *\{|: *(?:[\"'\[]|[\w.-]+$))|#"),
    "json": re.compile(r"(?!)"),
}
# What a logger or a quotation puts before a line: it ends in punctuation or in a time stamp.
_PREFIX = r"(?![ \t]*(?://|# ))(?P<prefix>[ \t]*|[^\n\"{]{0,200}?(?:[\]:>|-]|\dZ?[ \t])[ \t]*)"
_STRING = r"\"(?:[^\"\\\n]++|\\.)*+\""
_REPR = (
    r"(?=b['\"]|['\"](?:\\n| )*(?:HloModule |module |#loc|func\.func |name: |\{\\n))"
    rf"b?(?:{_STRING}|'(?:[^'\\\n]++|\\.)*+')(?=[ \t]*$)"
)
# HLO may start at its first computation, or be one instruction and nothing else.
_SKIP = r"(?:\s++|//.*+|/\*.*?\*/)*+"
_INSTRUCTION = rf"(?:ROOT\s+)?%?[\w.-]++\s*=\s*[(\s]*+{_SKIP}(?:\w++\[|\))"
_NO_HEADER = re.compile(
    r"^(?P<prefix>[ \t]*+)"
    rf"(?P<hlo>ENTRY\s|%?[\w.-]++\s*+(?:\([^\n]*->[^\n]*?)?\{{{_SKIP}{_INSTRUCTION})",
    re.MULTILINE,
)
_ONE_INSTRUCTION = re.compile(rf"\A(?P<prefix>)(?P<hlo>{_SKIP}{_INSTRUCTION}.*\w\(.*\s*\Z)")
_NOT_CODE = re.compile(rf"{_STRING}?|//.*|/\*.*?(?:\*/|$)")


@dataclass(frozen=True)
class Program:
    kind: Kind
    body: str
    whole: bool  # whether every bracket that it opens is closed
    lines_before: int = 0

    @property
    def text(self) -> str:
        return "\n" * self.lines_before + self.body


def decode(data: memoryview) -> str | None:
    """The text that `data` holds, or None if it is binary."""
    best = charset_normalizer.from_bytes(bytes(data)).best()
    return None if best is None else str(best)


def programs(text: str) -> Iterator[Program | bytes]:
    """Each program in `text`. A printed `bytes` or `str` comes back as bytes, to be read anew."""
    text = _plain(text)
    starts = {
        kind: pattern
        for kind, pattern in {**_STARTS, "repr": _REPR}.items()
        if kind not in _EVIDENCE or re.search(_EVIDENCE[kind], text)
    }
    choices = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in starts.items())
    start = re.compile(rf"^{_PREFIX}(?:{choices})", re.MULTILINE)
    at = counted = lines_before = 0
    while match := start.search(text, at):
        lines_before, counted = (
            lines_before + text.count("\n", counted, match.start()),
            match.start(),
        )
        if match.lastgroup == "repr":
            yield _evaluate(match["repr"])
            at = match.end()
        else:
            program, at = _program(text, match, lines_before)
            yield program
    if not at and (match := _NO_HEADER.search(text) or _ONE_INSTRUCTION.search(text)):
        yield _program(text, match, text.count("\n", 0, match.start()))[0]


def _plain(text: str) -> str:
    if "\r" in text:
        text = re.sub(r"\r+\n|\r", "\n", text)
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if not text.isascii():
        for odd, plain in _LOOKALIKES.items():
            text = text.replace(odd, plain)
    return text.rstrip("\x00\x1a")


def _evaluate(literal: str) -> bytes:
    try:
        with warnings.catch_warnings(action="ignore"):  # of unknown escapes
            value = ast.literal_eval(literal)
    except (SyntaxError, ValueError) as error:
        raise ConversionError(
            f"the file holds a printed Python string that is corrupt: {error}",
            fix="write the program itself to the file, and not what print() shows of it",
        ) from None
    return value if isinstance(value, bytes) else value.encode(errors="replace")


def _program(text: str, start: re.Match[str], lines_before: int) -> tuple[Program, int]:
    """The program that begins at `start`, and where in `text` it ends."""
    kind = cast(Kind, start.lastgroup)
    at = start.start()
    lines: list[str] = []
    prefix = _like(start["prefix"])
    depth, complete, in_entry = 0, False, kind != "hlo"
    while at < len(text):
        end = text.find("\n", at) + 1 or len(text)
        line = text[at:end]
        if prefix and (found := prefix.match(line)):
            line = " " * found.end() + line[found.end() :]
        elif line.strip():
            prefix = None  # it was not on every line
        code = line.strip()
        if depth <= 0 and complete and code and not _CONTINUES[kind].match(code):
            break
        if code.startswith(("```", "~~~")) or (lines and code.startswith("HloModule ")):
            break
        if '"' in code or "/" in code:
            code = _NOT_CODE.sub("", code)
        depth += sum(map(code.count, "{(")) - sum(map(code.count, "})"))
        in_entry = in_entry or "ENTRY" in code
        complete = complete or (in_entry and "{" in code and not code.startswith(("#", "!")))
        lines.append(line)
        at = end
    return Program(kind, "".join(lines), depth <= 0, lines_before), at


def _like(prefix: str) -> re.Pattern[str] | None:
    """A logger may repeat its prefix on every line, with other numbers."""
    if not prefix.strip():
        return None
    return re.compile(r" *\d+".join(map(re.escape, re.split(r" *\d+", prefix.rstrip()))))
