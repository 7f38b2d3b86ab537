"""The custom calls of other toolchains and of GPU libraries."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.graph import Value
from hlo2graph.hlo import Instruction, markers
from hlo2graph.lowering.custom_calls.builtin import annotation
from hlo2graph.lowering.registry import lowers_custom_call, refuses

lowers_custom_call(*markers.TARGETS)(annotation)

_NEURON = {
    "AwsNeuronErf": g.Erf,
    "AwsNeuronGelu": lambda x: g.Gelu(x, approximate=False),
    "AwsNeuronGeluApprxTanh": lambda x: g.Gelu(x, approximate=True),
    "AwsNeuronSilu": g.Silu,
}


@lowers_custom_call(*_NEURON)
def neuron_activation(op: Instruction, x: Value) -> Value:
    return _NEURON[op.attributes["target"]](x)


refuses(
    *(f"__{library}$*" for library in ("cub", "cublas", "cudnn", "cusolver", "gpu", "onednn")),
    "__triton*",
    reason="it calls a library of one device, which XLA's compiler has put in place of an op",
    fix="take the module before optimization: lowered.as_text() and not compiled.as_text(), or a "
    'dump\'s before_optimizations file. If it is there too, do not ask for implementation="cudnn"',
)
