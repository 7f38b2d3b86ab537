"""Puts model.py together: the imports and helpers that it uses, the module, and `load`."""

from __future__ import annotations

import ast
import functools
import keyword
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import resources

import numpy as np

from hlo2graph.backends.torch.forward import Forward
from hlo2graph.backends.torch.python.names import identifier, is_plain, quoted
from hlo2graph.backends.torch.python.printer import Printer
from hlo2graph.backends.torch.python.statements import Method
from hlo2graph.backends.torch.python.wrapping import INDENT, LINE, STRING, wrapped
from hlo2graph.graph import Graph, Value, sizes
from hlo2graph.hlo.module import SOURCE_NOTE

WEIGHTS_FILE = "weights.safetensors"
CONSTANTS_FILE = "constants.safetensors"
_GLOBALS = {"torch", "nn", "F", "Tensor", "Path", "Model", "load", "load_file"}
_GLOBAL_IN_USE = re.compile(rf"{STRING}|(?<![\w.])(\w+(?=[.(])|(?<=_hook\()\w+)")
_LOAD = '''\
def load(device: torch.device | str = "cpu") -> Model:
    """The model, with the weights that lie beside this file."""
    model = Model()
    weights = load_file(Path(__file__).with_name("{file}"))
    {fill}
    return model.to(device).eval()'''
_FILL = "model.load_state_dict(weights)"
_FILL_MANY = """\
for name, tensor in model.state_dict().items():  # load_state_dict takes quadratic time
        tensor.copy_(weights[name].view_as(tensor))"""
_MANY = 2000  # tensors


@dataclass(frozen=True)
class Folder:
    source: str
    weights: dict[str, np.ndarray]  # the `state_dict`
    constants: dict[str, np.ndarray] = field(default_factory=dict)  # what a checkpoint may lack


def module_class(
    name: str, parameters: Sequence[str], body: Sequence[str], functions: Sequence[list[str]]
) -> str:
    """A class with a constructor of these parameters and lines, if it has any."""
    header = f"def __init__({', '.join(['self', *parameters])}) -> None:"
    constructor = [[header, *_indented(["super().__init__()", *body])]] * bool(body)
    methods = (
        "\n".join(piece for line in _indented(lines) for piece in wrapped(line))
        for lines in [*constructor, *functions]
    )
    return f"class {name}(nn.Module):\n" + "\n\n".join(methods)


def assignment(name: str, value: str) -> str:
    return f"self.{name} = {value}" if is_plain(name) else f"setattr(self, {quoted(name)}, {value})"


def functions(
    forward: Forward,
    name: str,
    *,
    is_documented: bool = True,
    rolled: Callable[[list[str]], list[str]] = list,
) -> list[list[str]]:
    """The lines of a method, and of each of its parts."""
    graph, (first, *parts) = forward.graph, forward.tidied()
    assert not (graph.output_names and forward.sizes), "the model needs a size that no input has"
    printer = _printed(first)
    kinds = ["Tensor"] * len(graph.inputs) + ["int"] * len(forward.sizes)
    parameters = ", ".join(["self", *map("{}: {}".format, printer.parameters, kinds)])
    result = {0: "tuple[()]", 1: "Tensor"}.get(len(graph.outputs), "tuple[Tensor, ...]")
    body = [*_docstring(graph, printer.parameters) * is_documented, *rolled(printer.lines)]
    return [[f"def {name}({parameters}) -> {result}:", *_indented(body)], *map(_part, parts)]


def reserved() -> set[str]:
    """The names that Python, or the file itself, uses."""
    return {*_GLOBALS, *_helpers(), *keyword.kwlist}


def whole_file(graph: Graph, classes: Sequence[str], tensors: int) -> str:
    model = "\n\n\n".join(classes)
    used = set(_GLOBAL_IN_USE.findall(model))
    for name, text in reversed(_helpers().items()):  # a helper may call those above it
        used.update(_GLOBAL_IN_USE.findall(text) if name in used else ())
    helpers = [text for name, text in _helpers().items() if name in used]
    imports = [
        "from pathlib import Path",
        "",
        "import torch",
        *["import torch.nn.functional as F"] * ("F" in used),
        "from safetensors.torch import load_file",
        "from torch import Tensor, nn" if graph.inputs or graph.outputs else "from torch import nn",
    ]
    title = f'"""{identifier(graph.name, "A program")}, converted from XLA by hlo2graph."""'
    said = (f"{key}: {text}" for key, text in graph.notes.items() if key != SOURCE_NOTE)
    notes = [f"# {line}" for note in said for line in _comment(note)]
    head = "\n".join([title, "", *notes, *[""] * bool(notes), *imports])
    load = _LOAD.format(file=WEIGHTS_FILE, fill=_FILL_MANY if tensors > _MANY else _FILL)
    return "\n\n\n".join([head, model, *helpers, load]) + "\n"


def _comment(text: str) -> list[str]:
    """Lines of printable ASCII, so that a note stays a comment whatever it holds."""
    return textwrap.wrap(text.encode("unicode_escape").decode(), LINE - 2)


def count_operations(source: str) -> int:
    """The calls and operators that compute the outputs, as they stand in the file."""
    classes = [node for node in ast.parse(source).body if isinstance(node, ast.ClassDef)]
    own = [x for node in classes if node.name not in _helpers() for x in node.body]
    methods = [x for x in own if isinstance(x, ast.FunctionDef) and x.name != "__init__"]
    kinds = ast.Call | ast.BinOp | ast.Compare
    return sum(isinstance(node, kinds) for method in methods for node in ast.walk(method))


@functools.cache
def _helpers() -> dict[str, str]:
    text = resources.files(__package__).joinpath("helpers.py").read_text("utf-8")
    return {
        node.name: str(ast.get_source_segment(text, node))
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }


def _printed(method: Method) -> Printer:
    return Printer(method.parameters, method.body, reserved())


def _part(method: Method) -> list[str]:
    printer = _printed(method)
    header = f"def {method.name}({', '.join(['self', *printer.parameters])}):"
    return [header, *_indented(printer.lines)]


def _docstring(graph: Graph, input_names: Sequence[str]) -> list[str]:
    if graph.outputs and not graph.output_names:  # a block says what it makes of its first input
        firsts = [
            f"{name}: {_type(x)}" for name, x in zip(input_names, graph.inputs[:1], strict=False)
        ]
        lines = [f'"""{first} -> {_type(graph.outputs[0])}"""' for first in firsts]
        return [line for line in lines if len(2 * INDENT + line) <= LINE]
    output_names = [identifier(name, "out") for name in graph.output_names]
    takes, gives = (
        [f"{name}: {_type(x)}" for name, x in zip(names, values, strict=False)]
        for names, values in ((input_names, graph.inputs), (output_names, graph.outputs))
    )
    line = f'"""({", ".join(takes)}) -> {", ".join(gives) or "()"}"""'
    if len(2 * INDENT + line) <= LINE:
        return [line]
    return ['"""', "Args:", *_indented(takes), "", "Returns:", *_indented(gives), '"""']


def _type(x: Value) -> str:
    return f"{x.dtype.name}[{', '.join(map(_dimension, x.shape))}]"


def _dimension(size: sizes.Size) -> str:
    if isinstance(size, int):
        return str(size)
    if size.var and size.var.name:
        return identifier(size.var.name, "size")
    is_plain = all(var.name == identifier(var.name) for var in sizes.variables(size))
    return str(size) if is_plain else "?"


def _indented(lines: Sequence[str]) -> list[str]:
    return [line and INDENT + line for line in lines]
