"""The list of a dump folder's modules, which `capture` and `inspect` both print."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hlo2graph.cli import console
from hlo2graph.cli.console import Styled

if TYPE_CHECKING:
    from hlo2graph.readers.forms.choice import Candidate

_LISTED = 20


def print_modules(folder: Path, modules: Sequence[Candidate]) -> None:
    with console.progress("reading the modules"):
        rows = [
            [
                module.id,
                console.clipped(
                    module.name.partition("__Xla")[0], 40
                ),  # TensorFlow adds its settings
                console.size(module.size),
                module.signature,
            ]
            for module in modules[:_LISTED]
        ]
    console.say(Styled(f"{console.plural(len(modules), 'module')} in {folder}", "bold"))
    console.table(["module", "name", "size", "signature"], rows, right=["module", "size"])
    if len(modules) > _LISTED:
        rest = _command("inspect", str(folder), "--json")
        console.say(f"  and {len(modules) - _LISTED:,} smaller; all are listed by: {rest}")
    source = [str(folder), *(["--module", modules[0].id] if len(modules) > 1 else [])]
    console.say()
    console.say(Styled("next", "bold"))
    console.say("  ", _command("inspect", *source))
    console.say("  ", _command("convert", *source, "-o", "model.onnx", "--verify"))


def _command(*words: str) -> str:
    """A command as it is typed in this system's shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["hlo2graph", *words])
