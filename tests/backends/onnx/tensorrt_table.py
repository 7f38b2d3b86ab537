"""What TensorRT's ONNX parser accepts, from `docs/operators.md` of onnx/onnx-tensorrt.

Only operators that we can write are listed, with what holds both in 10.1 and in 10.15.
"""

import onnx
from onnx import TensorProto as T
from onnx import helper, numpy_helper

from tests.support import graphs_in

FLOATS = {T.FLOAT, T.FLOAT16, T.BFLOAT16}
NUMBERS = FLOATS | {T.INT32, T.INT64}
ANY = NUMBERS | {T.BOOL}
TYPES = {
    op: types
    for types, ops in [
        ({T.BOOL}, "And Not Or Xor"),
        (FLOATS, "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Tanh Erf Exp Log Pow"),
        (FLOATS, "Ceil Floor Round Clip Reciprocal Sqrt Sigmoid Softmax LogSoftmax CumSum Gelu"),
        (FLOATS, "Celu Elu Selu HardSigmoid HardSwish LeakyRelu PRelu Softplus Softsign"),
        (FLOATS, "MatMul Gemm Einsum Conv ConvTranspose MaxPool AveragePool Resize GRU LSTM"),
        (FLOATS, "BatchNormalization InstanceNormalization GroupNormalization LayerNormalization"),
        (FLOATS, "GlobalAveragePool RandomNormal RandomNormalLike RandomUniform RandomUniformLike"),
        (NUMBERS, "Abs Neg Sign Add Sub Mul Div Mod Max Min Relu IsNaN Range Pad"),
        (NUMBERS, "Equal Less LessOrEqual Greater GreaterOrEqual ArgMax ArgMin TopK"),
        (NUMBERS, "ReduceMax ReduceMin ReduceMean ReduceProd ReduceSum ScatterND ScatterElements"),
        (ANY, "Concat Expand Gather GatherElements GatherND Identity Reshape Shape Slice Split"),
        (ANY, "Squeeze Unsqueeze Tile Transpose Where If Loop"),
        (ANY | {T.UINT8}, "Cast"),
    ]
    for op in ops.split()
}
AXES_INPUT = {"CumSum": 1, "Squeeze": 1, "Unsqueeze": 1, "Slice": 3, "Pad": 3}
AXES_INPUT |= {op: 1 for op in TYPES if op.startswith("Reduce")}


def misfits(model):
    """Each way in which a model departs from the table."""
    graphs = graphs_in(onnx.shape_inference.infer_shapes(model))
    values = [x for graph in graphs for x in (*graph.input, *graph.value_info, *graph.output)]
    constants = {x.name: x for x in model.graph.initializer}
    types = {x.name: x.type.tensor_type.elem_type for x in values}
    types |= {name: x.data_type for name, x in constants.items()}
    # A float64 input is cut to float32, and uint8 is allowed only at the boundary.
    types |= {x.name: T.FLOAT for x in model.graph.input if types[x.name] == T.DOUBLE}
    outer = {x.name for x in (*model.graph.input, *model.graph.output)}
    for name, type_ in types.items():
        if type_ not in (TYPES["Cast"] if name in outer else ANY):
            yield f"{name} is {T.DataType.Name(type_)}"
    for node in (node for graph in graphs for node in graph.node):
        if not _has_its_types(node, types) or not _keeps_restrictions(node, constants):
            yield f"{node.op_type} {node.name}"


def _has_its_types(node, types):
    by_outputs = node.op_type in ("If", "Loop", "Where") or not node.input
    data = node.output if by_outputs else node.input[:1]
    return {types[name] for name in data} <= TYPES.get(node.op_type, set())


def _keeps_restrictions(node, constants):
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    match node.op_type:
        case "MaxPool" | "AveragePool":
            return (
                len(attributes["kernel_shape"]) > 1 and max(attributes.get("dilations", [1])) == 1
            )
        case "ScatterND":
            return "reduction" not in attributes
        case "TopK" if node.input[1] in constants:
            return numpy_helper.to_array(constants[node.input[1]]).item() < 3840
        case "Loop" if len(node.output) > len(node.input) - 2:
            return node.input[0] in constants
        case op if op in AXES_INPUT:
            return all(name in constants for name in node.input[AXES_INPUT[op] :][:1])
    return True
