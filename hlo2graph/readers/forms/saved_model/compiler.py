"""Has TensorFlow compile a signature to HLO. It runs in the child process.

The model is not loaded, which would run the ops that restore and initialise it. Only the nodes that
lead to the signature's outputs are imported, and they are compiled but never executed.
"""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.readers.forms.ordering import needs_first
from hlo2graph.readers.forms.saved_model import flatten, open_sizes, protos

SMALL = 2  # the size at which an open dimension is compiled; at 1, TensorFlow skips broadcasts


@dataclass
class Compiled:
    variables: list[tuple[str, np.ndarray]]  # in the order of the parameters, after the inputs
    code: bytes
    # Where dimensions are open: another size for them with its code, or else why they cannot be.
    larger: tuple[int, bytes] | None = None
    obstacle: str = ""


def compile_signature(
    folder: Path, name: str, shapes: Mapping[str, Sequence[int | None]], outputs: Sequence[str]
) -> Compiled:
    """`shapes` has the sizes of each input, in order, with None for an open one."""
    import tensorflow as tf
    from tensorflow.python.eager import context

    meta = flatten.meta_graph(folder)
    declared = meta.signature_def[name]
    fed = [declared.inputs[key] for key in shapes]
    fetched = [declared.outputs[key].name for key in outputs]
    graph = _part(meta.graph_def, fetched, {_owner(x.name) for x in fed})
    handles = [node for node in graph.node if node.op == "VarHandleOp"]
    held = [protos.node(node, []) for node in handles]
    flatten.load_variables(folder, meta, held)
    variables = [tf.Variable(x.attributes["value"]) for x in held]
    by_name = {node.name: node for node in graph.node}
    ports = [x.name for x in fed] + [f"{node.name}:0" for node in handles]
    types = [x.dtype for x in fed] + [tf.resource.as_datatype_enum] * len(handles)
    for port, dtype in zip(ports, types, strict=True):
        node = by_name.get(_owner(port)) or graph.node.add()
        node.CopyFrom(
            type(node)(name=_owner(port), op="Placeholder", attr={"dtype": {"type": dtype}})
        )

    @tf.function(jit_compile=True, autograph=False)
    def signature(*inputs: Any) -> list[Any]:
        captured = [tf.compat.v1.get_default_graph().capture(x.handle) for x in variables]
        given = dict(zip(ports, [*inputs, *captured], strict=True))
        return tf.graph_util.import_graph_def(graph, given, fetched)

    def code(size: int) -> bytes:
        sizes = ([size if n is None else n for n in dims] for dims in shapes.values())
        specs = [tf.TensorSpec(dims, x.dtype) for dims, x in zip(sizes, fed, strict=True)]
        try:
            for function in graph.library.function:  # the compiler looks for them here
                context.context().add_function_def(function)
            return signature.experimental_get_compiler_ir(*specs)(stage="hlo_serialized")
        except (LookupError, RuntimeError, TypeError, ValueError, tf.errors.OpError) as error:
            words = re.split(r"The op is created at|\n\s*File ", str(error))[0]
            raise ConversionError(" ".join(words.split())[:800]) from None

    compiled = Compiled([(x.name, x.attributes["value"]) for x in held], code(SMALL))
    if any(None in dims for dims in shapes.values()):
        try:
            size = open_sizes.telling_size(graph)
            compiled.larger = size, code(size)
        except ConversionError as error:
            compiled.obstacle = error.reason
    return compiled


def _owner(reference: str) -> str:
    return reference.removeprefix("^").partition(":")[0]


def _part(whole: Any, fetched: Sequence[str], fed: set[str]) -> Any:
    """The nodes and the functions that the outputs need.

    A process holds one function of a name, so each gets a name that no earlier model had.
    """
    nodes = {node.name: node for node in whole.node}
    functions = {function.signature.name: function for function in whole.library.function}
    needed = needs_first(
        map(_owner, fetched),
        lambda name: () if name in fed else map(_owner, nodes[name].input),
        flatten.cycle,
    )
    graph = type(whole)(node=[nodes[name] for name in needed], versions=whole.versions)
    pending, taken, suffix = list(graph.node), set(), f"_{uuid.uuid4().hex}"
    while pending:
        node = pending.pop()
        node.ClearField("device")
        for holder, field in _references(node):
            if (name := getattr(holder, field)) in functions:
                setattr(holder, field, name + suffix)
                if name not in taken:
                    taken.add(name)
                    graph.library.function.append(functions[name])
                    graph.library.function[-1].signature.name += suffix
                    pending += graph.library.function[-1].node_def
    return graph


def _references(node: Any) -> Iterator[tuple[Any, str]]:
    """Each field of a node that may name a function."""
    yield node, "op"
    for value in node.attr.values():
        called = [value.func] if value.HasField("func") else value.list.func
        yield from ((function, "name") for function in called)
