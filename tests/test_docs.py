"""Runs the examples of the README and of docs/, each page beside copies of golden/ and examples/.

A `python` block runs in its page's namespace. In a `console` block each `$ ` command must succeed,
or must fail where the output shown below it has an `error:` line. A comment on the line before a
block changes that:

    <!-- not run: reason -->   the block is left out
    <!-- external -->          it runs only under `-m external`
    <!-- needs: flax.nnx -->   it is left out, with a warning, where that module does not import
    <!-- file: train.py -->    it is saved under that name
"""

import importlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import warnings
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from hlo2graph import cli

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(
    r"^(?: *<!-- *(?P<note>[^\n]*?) *-->\s*?\n)?"
    r"(?P<indent> *)```(?P<language>\w*)\n(?P<text>.*?)^(?P=indent)```",
    re.MULTILINE | re.DOTALL,
)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
SHELL_SYNTAX = re.compile(r"[|&;<>$*`]")


class Block(NamedTuple):
    language: str
    note: str
    text: str
    line: int


def blocks(markdown):
    for match in BLOCK.finditer(markdown):
        note = match["note"] or ""
        runs = match["language"] in ("python", "console") and not note.startswith("not run")
        if runs or note.startswith("file:"):
            text = re.sub(f"(?m)^{match['indent']}", "", match["text"])
            line = markdown.count("\n", 0, match.start("text"))
            yield Block(match["language"], note, text, line)


def pages():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        found = list(blocks(page.read_text("utf-8")))
        plain = [block for block in found if block.note != "external"]
        if plain:
            yield pytest.param(page, plain, id=page.name)
        if plain != found:
            yield pytest.param(page, found, id=f"{page.name}-external", marks=pytest.mark.external)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty working folder. What an example imports from it or sets is undone afterwards."""
    import jax

    for folder in ("golden", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    modules, x64 = set(sys.modules), jax.config.jax_enable_x64
    with mock.patch.dict(os.environ, PATH=ahead_of("PATH", Path(sys.executable).parent)):
        yield
    jax.config.update("jax_enable_x64", x64)
    local = {path.stem for path in [*tmp_path.iterdir(), *tmp_path.rglob("*.py")]}
    for name in set(sys.modules) - modules:
        if name.partition(".")[0] in local:
            del sys.modules[name]


def ahead_of(variable, folder):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))


def run_command(command):
    command = command.replace("\\\n", " ")
    words = shlex.split(command, comments=True)
    if words[0] != "hlo2graph" or SHELL_SYNTAX.search(command):
        return subprocess.call(command, shell=True)
    try:
        return cli.main(words[1:])
    except SystemExit as exit_:
        return exit_.code or 0


def imports(name):
    try:
        return bool(importlib.import_module(name))
    except ImportError:
        return False


def run_page(page, examples):
    namespace = {"__name__": "__main__"}
    for_torch_xla = any(b.note == "external" and "torch_xla" in b.text for b in examples)
    torch_xla_program = ""
    for block in examples:
        if block.note.startswith("file:"):
            Path(block.note.removeprefix("file:").strip()).write_text(block.text, "utf-8")
        elif block.note.startswith("needs:") and not imports(block.note.split()[1]):
            warnings.warn(f"{page.name}:{block.line} did not run: it {block.note}", stacklevel=1)
        elif block.language == "console":
            commands = COMMAND.findall(block.text)
            assert commands, f"{page.name}:{block.line}: no command starts with '$ '"
            for command, shown in commands:
                fails = re.search(r"(?m)^error:", shown) is not None
                assert (run_command(command) != 0) == fails, f"{page.name}:{block.line}: {command}"
        elif block.note == "external" and for_torch_xla:
            torch_xla_program += block.text  # a new process runs the earlier blocks again
            run_with_torch_xla(torch_xla_program)
        else:
            exec(compile("\n" * block.line + block.text, page, "exec"), namespace)


def run_with_torch_xla(program):
    python = os.environ.get("HLO2GRAPH_TORCH_XLA_PYTHON")
    if not python:
        pytest.skip("set HLO2GRAPH_TORCH_XLA_PYTHON to a Python that has torch_xla and hlo2graph")
    variables = {
        **os.environ,
        "PJRT_DEVICE": "CPU",
        "PYTHONPATH": ahead_of("PYTHONPATH", ROOT),
        "LD_LIBRARY_PATH": ahead_of("LD_LIBRARY_PATH", sysconfig.get_config_var("LIBDIR")),
    }
    subprocess.run([python, "-c", program], env=variables, check=True)


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize(("page", "examples"), list(pages()))
def test_examples_run(page, examples):
    run_page(page, examples)


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize(
    "broken",
    [
        "```python\nassert 1 == 2\n```",
        "1. step\n   ```console\n   $ hlo2graph --version\n   $ hlo2graph inspect no.pb\n   ```",
        "```console\n$ hlo2graph --version\nerror: it was to fail\n```",
        "```console\nhlo2graph --version\n```",
    ],
)
def test_a_broken_example_fails(broken):
    with pytest.raises(AssertionError):
        run_page(Path("page.md"), list(blocks(broken)))
    assert not list(blocks(broken.replace("```", "<!-- not run: broken -->\n```", 1)))


def test_the_manual_lists_what_the_registry_holds():
    command = [sys.executable, "-m", "hlo2graph", "ops", "--markdown"]  # other tests add rules here
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    assert table in (ROOT / "docs" / "ops.md").read_text(), "paste `hlo2graph ops --markdown` there"
