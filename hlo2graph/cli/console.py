"""What the commands print. Colour appears only on a terminal, and text is never read as markup."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from rich.console import Console

# Control characters but newline and tab, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_quiet = False


class Styled(NamedTuple):
    """Text with one of rich's styles, such as "bold", "dim", "green" or "bold red"."""

    text: str
    style: str = ""


def set_quiet(quiet: bool) -> None:
    """Silence `say`, `table` and `progress`. Warnings, errors and JSON are always printed."""
    global _quiet
    _quiet = quiet


def say(*parts: object, always: bool = False) -> None:
    """Print the parts on one line of stdout, with nothing between them."""
    if always or not _quiet:
        _write(sys.stdout, parts)


def warn(message: object) -> None:
    _complain(Styled("warning: ", "bold yellow"), message)


def error(message: object) -> None:
    _complain(Styled("error: ", "bold red"), message)


def stand_in_for_closed_streams() -> None:
    """Else the next file to be opened would take such a stream's number, and all sent to it."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # writing to its stand-in fails, as it should
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDONLY), mode))


def drop_unwritten_output(stream: IO[str] | None = None) -> None:
    """Python would try again as it exits, and then change the exit code."""
    stream = stream or sys.stdout
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _complain(*parts: object) -> None:
    try:
        _write(sys.stderr, parts)
    except OSError:  # there is nowhere left to say so
        drop_unwritten_output(sys.stderr)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2))


def table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Sequence[str] = (),
    always: bool = False,
) -> None:
    """Print indented columns. `right` names those to align right; empty headers are not shown."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, padding=(0, 0, 0, 2), show_header=any(headers), header_style="dim")
    for header in headers:
        grid.add_column(Text(header), justify="right" if header in right else "left")
    for row in rows:
        grid.add_row(*(Text(*_cell(cell)) for cell in row))
    for line in Console(width=sys.maxsize).render_lines(grid, pad=False):  # no cell wraps
        parts = [Styled(part.text, str(part.style or "")) for part in line]
        while parts and not parts[-1].text.strip():
            parts.pop()
        say(
            *parts[:-1],
            *(Styled(text.rstrip(), style) for text, style in parts[-1:]),
            always=always,
        )


@contextlib.contextmanager
def progress(label: str) -> Iterator[None]:
    """Show a spinner and the time taken while the block runs, where stderr is a terminal."""
    if _quiet or not sys.stderr.isatty():
        yield
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    with Progress(
        SpinnerColumn("line"),
        TextColumn("{task.description}", markup=False),
        TimeElapsedColumn(),
        console=_terminal(sys.stderr),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as display:
        display.add_task(_cell(label).text, total=None)
        yield


def size(count: int) -> str:
    """A number of bytes, as people say it: `512 bytes`, `1.5 kB`, `102.4 MB`."""
    from rich.filesize import decimal

    return decimal(count)


def scaled(count: float, unit: str) -> str:
    """A count to three digits, with a metric prefix on its unit."""
    prefixes = ["", *"kMGTPE"]
    while count >= 999.5 and len(prefixes) > 1:
        count /= 1000
        del prefixes[0]
    return f"{count:.3g} {prefixes[0]}{unit}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def clipped(text: str, length: int) -> str:
    """Both ends of a long text: paths and weights' names differ at theirs."""
    head = length // 3
    return text if len(text) <= length else f"{text[:head]}...{text[head + 3 - length :]}"


def _styled(part: object) -> Styled:
    text, style = part if isinstance(part, Styled) else (str(part), "")
    return Styled(_UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text), style)


def _cell(part: object) -> Styled:
    text, style = _styled(part)
    return Styled(text.replace("\n", "\\n").replace("\t", " "), style)


def _write(stream: IO[str], parts: Iterable[object]) -> None:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    pieces = [
        (text.encode(encoding, "backslashreplace").decode(encoding), style)
        for text, style in map(_styled, parts)
    ]
    if not stream.isatty():
        print("".join(text for text, _ in pieces), file=stream, flush=True)
        return
    from rich.text import Text

    _terminal(stream).print(Text.assemble(*pieces), soft_wrap=True)


def _terminal(stream: IO[str]) -> Console:
    from rich.console import Console

    return Console(file=stream, highlight=False, markup=False, emoji=False)
