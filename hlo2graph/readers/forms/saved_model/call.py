"""`XlaCallModule`: a call to the main function of the module that it holds."""

from __future__ import annotations

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Shape, Symbol
from hlo2graph.readers.forms import stablehlo
from hlo2graph.readers.forms.saved_model.signature import Node
from hlo2graph.readers.forms.saved_model.writer import Tensor, Writer, type_text
from hlo2graph.xla import mlir


def call_module(w: Writer, node: Node, *operands: Tensor) -> list[Tensor]:
    if node.attributes["dim_args_spec"]:
        raise ConversionError(
            "it passes dimensions as jax2tf did until 2023", fix="export it with a current JAX"
        )
    platforms = [name.decode(errors="replace") for name in node.attributes["platforms"]]
    code = mlir.for_cpu(node.attributes["module"], platforms)
    module = stablehlo.read(code)
    takes, root = [p.shape for p in module.entry.parameters], module.entry.root.shape
    gives, callee = root if isinstance(root, tuple) else (root,), f"@module{len(w.modules)}.main"
    w.modules.append(code)
    w.producer = module.producer or w.producer
    signature = [", ".join(map(type_text, types)) for types in (takes, gives)]
    w.declarations.append(f"func.func private {callee}({signature[0]}) -> ({signature[1]})")
    arrays, taken = [], {Symbol(), *w.symbols.values()}  # each module has its own `b`
    for x, port in zip(operands, module.inputs, strict=True):
        pairs = zip(x.dims, port.shape.dims, strict=True)
        w.symbols.update({ours: theirs for ours, theirs in pairs if theirs not in taken})
        same = type_text(x.shape) == type_text(port.shape)
        arrays.append(x if same else w.op("convert", port.shape, x))
    given = iter(arrays)
    arguments = [
        next(given) if isinstance(t, Shape) else w.ops("after_all", [t], [])[0] for t in takes
    ]
    results = w.ops("func.call", gives, arguments, f"{{callee = {callee}}}")
    return [result for result in results if isinstance(result.shape, Shape)]
