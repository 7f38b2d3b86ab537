"""Runs an unchanged program so that XLA dumps every module that it compiles."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hlo2graph.errors import ConversionError
from hlo2graph.process import Terminated
from hlo2graph.readers import detect
from hlo2graph.readers.forms.choice import Candidate
from hlo2graph.xla.recorder import sitecustomize

_RECORD = ".hlo2graph-capture"  # names what a capture wrote, which is all that the next may remove
_LAST_SECONDS = 5  # for the program to end in, after a signal to terminate
_AUTO_CLUSTER = (
    "--tf_xla_auto_jit=2",
    "--tf_xla_cpu_global_jit",
    "--tf_xla_min_cluster_size=2",  # at 1, each eager op would be compiled and dumped too
    "--tf_xla_enable_lazy_compilation=false",  # or a function that runs once may not be compiled
)


@dataclass(frozen=True)
class Capture:
    modules: list[Candidate]  # largest first
    exit_code: int
    interrupted: bool


def capture(
    command: Sequence[str], folder: Path, *, auto_cluster: bool = False, values: bool = False
) -> Capture:
    """Run a command, and keep in `folder` what it compiled, even if it fails or is interrupted.

    An earlier capture in the folder is replaced, but only by one that holds a module.
    """
    try:
        earlier, place = _earlier_capture(folder), Path(os.path.realpath(folder))
        with tempfile.TemporaryDirectory(
            prefix=".hlo2graph-",
            dir=next(filter(Path.is_dir, [place, *place.parents])),
            ignore_cleanup_errors=True,
        ) as scratch:
            variables = environment(os.environ, Path(scratch), auto_cluster=auto_cluster)
            if values:
                variables |= _recording(variables, Path(scratch))
            exit_code, interrupted = _run(command, variables)
            if not detect.modules_in(scratch):
                if interrupted:
                    raise KeyboardInterrupt
                raise _nothing_compiled(variables, exit_code, auto_cluster)
            _replace(earlier, Path(scratch), folder)
    except OSError as error:
        raise ConversionError(
            f"cannot write {folder}: {error.strerror or error}",
            fix="choose a folder that can be written, and has room",
        ) from error
    return Capture(detect.modules_in(folder), exit_code, interrupted)


def environment(base: Mapping[str, str], folder: Path, *, auto_cluster: bool) -> dict[str, str]:
    """The user's variables, and those that make each framework compile and dump."""
    variables = {"XLA_HLO_DEBUG": "1", **base}  # PyTorch/XLA records scopes and source lines
    # Of a repeated flag, the last counts. A proto holds whole constants, which text does not.
    path = re.sub(r'["\\]', r"\\\g<0>", str(folder))
    ours = [f'--xla_dump_to="{path}"', "--xla_dump_hlo_as_proto"]
    variables["XLA_FLAGS"] = " ".join([*_flags(base, "XLA_FLAGS"), *ours])
    if auto_cluster:
        variables["TF_XLA_FLAGS"] = " ".join([*_AUTO_CLUSTER, *_flags(base, "TF_XLA_FLAGS")])
    # JAX would pass the arrays that a function closes over as arguments, which no dump holds.
    variables["JAX_USE_SIMPLIFIED_JAXPR_CONSTANTS"] = "false"
    variables["JAX_EMBEDDED_CONSTANTS_MAX_BYTES"] = "-1"
    # What comes from a cache on disk is not compiled, and so not dumped.
    variables["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    variables.pop("XLA_PERSISTENT_CACHE_PATH", None)
    return variables


def _recording(variables: Mapping[str, str], folder: Path) -> dict[str, str]:
    """The variables that make the program's Python start our recorder."""
    paths = [str(Path(sitecustomize.__file__).parent), variables.get("PYTHONPATH", "")]
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        sitecustomize.FOLDER_VARIABLE: str(folder),
    }


def _flags(variables: Mapping[str, str], name: str) -> list[str]:
    """XLA takes such a variable as flags, or else as the name of a file of flags."""
    flags = variables.get(name, "").strip()
    if flags and not flags.startswith("-"):
        try:
            flags = Path(flags).read_text(errors="replace").strip()
        except OSError as error:
            raise ConversionError(
                f"{name} holds neither flags nor the name of a readable file: {flags}",
                fix=f"start each flag with --, or unset {name}",
            ) from error
    return [flags] if flags else []


def _earlier_capture(folder: Path) -> list[Path]:
    if not folder.exists():
        return []
    record = folder / _RECORD
    names = record.read_text("utf-8", "replace").splitlines() if record.is_file() else []
    written, entries = {_RECORD, *names}, sorted(folder.iterdir())
    for entry in entries:
        if entry.name not in written and entry.name.startswith("module_"):
            raise ConversionError(
                f"{folder} holds another dump, with which this one would be mixed: {entry.name}",
                fix="choose a new or empty folder",
            )
    return [entry for entry in entries if entry.name in written]


def _replace(earlier: list[Path], scratch: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for entry in earlier:
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink(missing_ok=True)
    written = sorted(scratch.iterdir())
    (folder / _RECORD).write_text("".join(f"{entry.name}\n" for entry in written), "utf-8")
    for entry in written:
        entry.replace(folder / entry.name)


def _run(command: Sequence[str], variables: dict[str, str]) -> tuple[int, bool]:
    """The program's exit code, and whether Ctrl-C ended it."""
    # Windows would look beside the base interpreter before PATH, and so miss a venv's python.
    program = shutil.which(command[0]) or command[0]
    try:
        process = subprocess.Popen([program, *command[1:]], env=variables)
    except OSError as error:
        raise ConversionError(
            f"cannot run {command[0]!r}: {error.strerror or error}",
            fix="give the command as separate words, with no shell syntax: -- python train.py",
        ) from error
    try:
        return process.wait(), False
    except Terminated as ending:  # which, unlike Ctrl-C, has reached only us
        process.send_signal(ending.number)
        with contextlib.suppress(KeyboardInterrupt, subprocess.TimeoutExpired):
            process.wait(_LAST_SECONDS)
        process.kill()
    except KeyboardInterrupt:
        pass
    # The terminal has interrupted the program too. It may end in peace, until a second Ctrl-C.
    with contextlib.suppress(KeyboardInterrupt):
        process.wait()
    process.kill()
    return process.wait(), True


def _nothing_compiled(
    variables: Mapping[str, str], exit_code: int, auto_cluster: bool
) -> ConversionError:
    if exit_code:
        return ConversionError(
            f"the program failed with exit code {exit_code} before XLA compiled anything",
            fix="see its messages above, and make it run without capture first",
        )
    if name_filter := re.search(r"--xla_dump_hlo_module_re=\S+", variables["XLA_FLAGS"]):
        return ConversionError(
            f"no module was dumped, and XLA_FLAGS lets only some through: {name_filter[0]}",
            fix="widen that pattern, or take it out",
        )
    tensorflow = (
        "put the ops, two or more, in a @tf.function, and call it: eager ops are not clustered"
        if auto_cluster
        else "use @tf.function(jit_compile=True), or add --auto-cluster to this command"
    )
    causes = [
        f"TensorFlow: {tensorflow}",
        "JAX: call the jitted function: tracing, lowering and exporting compile nothing",
        "PyTorch/XLA: move the model and its inputs to torch_xla.device(), then torch_xla.sync()",
        "any of them: where the program sets XLA_FLAGS, make it append to the value it is given",
    ]
    return ConversionError(
        "the program ended without XLA compiling anything, so nothing was captured",
        fix="\n        ".join(causes),
    )
