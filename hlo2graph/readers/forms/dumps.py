"""The modules in a folder that `--xla_dump_to` filled, or in any folder of programs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module
from hlo2graph.names import Namespace
from hlo2graph.readers.forms.choice import Candidate

# XLA writes a module at several stages, among files that hold none. Only names tie them together.
_DUMPED = re.compile(
    r"(?:\d+\.)?module_(?:(?P<id>\d+)\.)?(?P<name>.+?)\."
    r"(?P<stage>before_optimizations|(?:sm_\d+\.)?\w*after_optimizations"
    r"|execution_\d+\.hlo_snapshot|snapshot\.\d+)"
    r"(?P<suffix>\.txt|(?:\.hlo)?\.pb|(?:\.hlo)?\.pbtxt)(?:\.gz)?"
)


def modules(
    folder: Path, holds_program: Callable[[Path], bool], read: Callable[[Path], Module]
) -> list[Candidate]:
    """One entry for each module, largest first, at the stage that converts best."""
    root = folder.resolve()
    try:
        paths = sorted(path for path in folder.iterdir() if path.is_file())
    except OSError as error:
        raise ConversionError(f"cannot read {str(folder)!r}: {error.strerror}") from None
    paths = [path for path in paths if path.resolve().is_relative_to(root)]
    ids = Namespace(".")
    others = ((str(n), path.name, path) for n, path in enumerate(filter(holds_program, paths)))
    found = [
        Candidate(ids.claim(id_), name, path.stat().st_size, partial(read, path), path)
        for id_, name, path in list(_dumped(paths)) or others
    ]
    return sorted(found, key=lambda candidate: -candidate.size)


def _dumped(paths: list[Path]) -> Iterator[tuple[str, str, Path]]:
    matches = {path: match for path in paths if (match := _DUMPED.fullmatch(path.name))}
    ids = {match["name"]: match["id"] for match in matches.values() if match["id"]}
    best: dict[tuple[str, str], Path] = {}
    for path in sorted(matches, key=lambda path: _preference(matches[path])):
        id_, name = matches[path].group("id", "name")
        best.setdefault((id_ or ids.get(name, "0"), name), path)
    for (id_, name), path in sorted(best.items()):
        yield str(int(id_)), name, path


def _preference(match: re.Match[str]) -> tuple[bool, bool]:
    """A proto before text, which lacks large constants; then the module before optimization."""
    return match["suffix"] == ".txt", match["stage"] != "before_optimizations"
