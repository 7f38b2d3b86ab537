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
from hlo2graph.names import listing

if TYPE_CHECKING:
    from hlo2graph.explain.next_command import Called
    from hlo2graph.readers.forms.choice import Candidate

_LISTED, _CALLS_LISTED = 20, 8


def print_modules(folder: Path, modules: Sequence[Candidate]) -> None:
    from hlo2graph.explain import next_command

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
    chosen, keep = modules[0], []
    with console.progress("reading the values"):
        called = next_command.recorded(modules)
    if called:
        _print_calls(called)
        chosen = called[0].candidate
        keep = ["--keep-inputs", ",".join(called[0].keep)] if called[0].keep else []
    source = [str(folder), *(["--module", chosen.id] if len(modules) > 1 else [])]
    console.say()
    console.say(Styled("next", "bold"))
    console.say("  ", _command("inspect", *source))
    console.say("  ", _command("convert", *source, *keep, "-o", "model.onnx", "--verify"))


def _print_calls(called: Sequence[Called]) -> None:
    rows = [
        [
            each.candidate.id,
            f"{each.calls:,}",
            listing(each.changed, 4) if each.calls > 1 else "",
            "a training step" if each.trains else "",
        ]
        for each in called[:_CALLS_LISTED]
    ]
    console.say()
    console.say(Styled("values", "bold"), ": the arguments of each module's last call")
    headers = ["module", "calls", "changed between calls", ""]
    console.table(headers, rows, right=["module", "calls"])


def _command(*words: str) -> str:
    """A command as it is typed in this system's shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["hlo2graph", *words])
