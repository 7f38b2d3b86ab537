"""Each opcode, declared once: the contract between the readers and everything after them.

Opcodes have XLA's names. Lists are tuples of Python ints, and enums are XLA's upper-case names.
A reader gives every attribute declared here, defaults included. It drops those that cannot change
a value (hints on sharding and precision, `indices_are_sorted`), and keeps any that it does
not know under its own name, so that conversion refuses it.

Both readers, the verifier, the printer, the costs and the drawings follow these declarations.
They have code of their own only for an opcode that takes more than renaming.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal[
    "elementwise", "input", "constant", "movement", "product", "reduction", "control", "custom", ""
]


@dataclass(frozen=True)
class Attribute:
    """An attribute, and what each form calls it where that is not `name`."""

    name: str
    proto: str = ""  # a field of HloInstructionProto
    mlir: str = ""
    text: str = ""
    default: Any = None  # where MLIR leaves it out
    optional: bool = False  # HLO text leaves it out where it is false or empty
    choices: tuple[str, ...] = ()  # an enum's values


@dataclass(frozen=True)
class Opcode:
    kind: Kind = ""  # its colour in a drawing; "elementwise" also has its shapes verified
    operands: int | None = None  # their number in HLO, where it is fixed
    attributes: dict[str, Attribute] = field(default_factory=dict)
    flops: int = 1  # for each element of the result
    message: str = ""  # a message in HloInstructionProto, all of whose fields are attributes
    mlir: tuple[str, ...] = ()  # the ops that are this one, but for the names of attributes

    @property
    def callees(self) -> list[str]:
        """The attributes that hold a computation each, in the order of XLA's list."""
        roles = ("to_apply", "select", "scatter", "body", "condition")
        return [role for role in roles if role in self.attributes]


OPCODES: dict[str, Opcode] = {}
_UNKNOWN = Opcode()


def find(opcode: str) -> Opcode:
    """An opcode that is not declared has no attributes, and nothing else is known of it."""
    return OPCODES.get(opcode, _UNKNOWN)


def declare(
    opcodes: str,
    kind: Kind,
    operands: int | None,
    *attributes: str | Attribute,
    flops: int | None = None,
    message: str = "",
    mlir: str | None = None,
) -> None:
    """Declare one opcode or several. In StableHLO and MHLO, `is-finite` is `is_finite`.

    `mlir` gives other names than that, or none if it is empty.
    """
    declared = [Attribute(a) if isinstance(a, str) else a for a in attributes]
    by_name = {attribute.name: attribute for attribute in declared}
    flops = int(kind not in ("input", "constant", "movement")) if flops is None else flops
    for opcode in opcodes.split():
        assert opcode not in OPCODES, f"{opcode} is declared twice"
        names = opcode.replace("-", "_") if mlir is None else mlir
        OPCODES[opcode] = Opcode(kind, operands, by_name, flops, message, tuple(names.split()))


def _optional(name: str, text: str = "", proto: str = "") -> Attribute:
    return Attribute(name, proto, text=text, optional=True)


def _dims(*names: str) -> list[Attribute]:
    return [_optional(name, f"{name}_dims") for name in names]


_UNARY = """abs cbrt ceil convert cosine count-leading-zeros exp2 exponential exponential-minus-one
    floor imag is-finite log log2 log-plus-one logistic negate not popcnt real round-nearest-afz
    round-nearest-even rsqrt sign sine sqrt tanh"""
_BINARY = """add and atan2 complex divide maximum minimum multiply or power remainder shift-left
    shift-right-arithmetic shift-right-logical stochastic-convert subtract xor"""
declare(_UNARY, "elementwise", 1)
declare(_BINARY, "elementwise", 2)
declare("fma", "elementwise", 3, flops=2)
declare("acos acosh asin asinh atan atanh cosh sinh", "elementwise", 1, mlir="")
declare("mulhi", "elementwise", 2, mlir="")
declare("erf", "elementwise", 1, mlir="erf chlo.erf")
declare("erfc", "elementwise", 1, mlir="chlo.erfc")
declare("tan", "elementwise", 1, mlir="tan chlo.tan")
_DIRECTION = Attribute("direction", choices=("EQ", "NE", "LT", "LE", "GT", "GE"))
declare("compare", "elementwise", 2, _DIRECTION, "total_order")
declare("reduce-precision", "elementwise", 1, "exponent_bits", "mantissa_bits")
declare("clamp select", "", 3)
declare("bitcast-convert", "", 1)

declare("parameter", "input", 0, Attribute("number", proto="parameter_number"))
# An array (a splat is a `np.broadcast_to` view), nested tuples of arrays, or `Elided`.
declare("constant", "constant", 0, "value")
_IOTA = Attribute("dimension", mlir="iota_dimension")
declare("iota", "constant", 0, _IOTA)

declare("tuple dynamic-update-slice", "movement", None)
declare("copy reshape", "movement", 1)
declare("bitcast", "movement", 1, mlir="")
declare("get-tuple-element", "movement", 1, Attribute("index", proto="tuple_index"))
_PLACES = Attribute("dimensions", mlir="broadcast_dimensions")  # in any order; a size of 1 may grow
declare("broadcast", "movement", 1, _PLACES, mlir="broadcast_in_dim")
declare("transpose", "movement", 1, Attribute("dimensions", mlir="permutation"))
declare("reverse", "movement", 1, "dimensions")
declare("concatenate", "movement", None, "dimension")
_RANGE = Attribute("starts", mlir="start_indices"), Attribute("limits", mlir="limit_indices")
declare("slice", "movement", 1, *_RANGE, "strides")
_EDGES = [Attribute(edge, mlir=f"edge_padding_{edge}") for edge in ("low", "high")]
declare("pad", "movement", 2, *_EDGES, Attribute("interior", mlir="interior_padding"))
_SIZES = Attribute("sizes", "dynamic_slice_sizes", mlir="slice_sizes", text="dynamic_slice_sizes")
declare("dynamic-slice", "movement", None, _SIZES)  # an old producer's starts are one vector
declare("get-dimension-size", "", 1, "dimension", flops=0)
declare("set-dimension-size", "", 2, "dimension", flops=0)
_GATHER: tuple[str | Attribute, ...] = (
    *("offset_dims", "collapsed_slice_dims", "start_index_map", "index_vector_dim"),
    *map(_optional, ("operand_batching_dims", "start_indices_batching_dims")),
)
_SLICE_SIZES = Attribute("slice_sizes", proto="gather_slice_sizes")
declare("gather", "movement", 2, *_GATHER, _SLICE_SIZES, message="gather_dimension_numbers")
_SCATTER: tuple[str | Attribute, ...] = (
    *("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"),
    *("index_vector_dim", "to_apply"),
    *map(_optional, ("input_batching_dims", "scatter_indices_batching_dims", "unique_indices")),
)
declare("scatter", "movement", None, *_SCATTER, flops=1, message="scatter_dimension_numbers")

_DOT = _dims("lhs_batch", "rhs_batch", "lhs_contracting", "rhs_contracting")
declare("dot", "product", None, *_DOT)
declare("ragged-dot", "product", 3, *_DOT, *_dims("lhs_ragged", "rhs_group"))
declare("scaled-dot", "product", 4, *_DOT, mlir="")
_CONVOLUTION = (
    "window",  # a WindowDim for each spatial dimension; the size is the kernel's, -1 if dynamic
    "input_order",  # the dimension numbers of (batch, feature, *spatial)
    "kernel_order",  # of (output feature, input feature, *spatial)
    "output_order",  # of (batch, feature, *spatial)
    "feature_group_count",
    "batch_group_count",
)
declare("convolution", "product", None, *_CONVOLUTION)
_FFT = Attribute("fft_type", choices=("FFT", "IFFT", "RFFT", "IRFFT"))
declare("fft", "product", 1, _FFT, "fft_length")
declare("cholesky", "product", 1, Attribute("lower", default=False), message="cholesky_options")
_TRANSPOSE = Attribute("transpose_a", choices=("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"))
_SOLVE = "left_side", "lower", "unit_diagonal", _TRANSPOSE
declare("triangular-solve", "product", 2, *_SOLVE, message="triangular_solve_options")

declare("reduce", "reduction", None, "to_apply", "dimensions")
declare("reduce-window", "reduction", None, "to_apply", "window")
declare("select-and-scatter", "reduction", 3, "select", "scatter", "window")
declare("sort", "reduction", None, "to_apply", "dimension")  # stable; the dimension is not negative
declare("topk", "reduction", 1, "k", Attribute("largest", default=True), mlir="topk chlo.top_k")
declare("batch-norm-inference", "reduction", 5, "epsilon", "feature_index", flops=4)
declare("batch-norm-training", "reduction", 3, "epsilon", "feature_index", flops=8)
declare("batch-norm-grad", "reduction", 5, "epsilon", "feature_index", flops=12)

declare("call fusion async-start map", "control", None, "to_apply")  # a composite is a call
# Operands are (*inputs, *carries), results (*outputs, *carries), and the same in `to_apply`.
declare("scan", "control", None, "to_apply", "dimension", "num_carries", "is_reverse")
# A while takes its operands as they come, one parameter each: HLO passes one tuple, and StableHLO
# several arrays, with the outer values that its regions use. Its body and result are then tuples.
declare("while", "control", 1, "condition", "body")
# Operand i + 1 goes to branch i; a pred picks 0 where true.
declare("conditional", "control", None, _optional("branches", "branch_computations"))
# backend_config is a dict of plain Python values where it is an MLIR dictionary or JSON, and
# bytes otherwise. A call with no result has the shape (), and one with several a tuple.
_CUSTOM = (
    Attribute("target", proto="custom_call_target", text="custom_call_target"),
    _optional("has_side_effect", "custom_call_has_side_effect", "custom_call_has_side_effect"),
    _optional("backend_config"),
    _optional("computations", "called_computations"),
    # Only where code for each of several devices begins or ends: a Sharding for each operand, or
    # None for one that is not understood, and Shardy's names for the axes of the mesh.
    *map(_optional, ("shardings", "manual_axes")),
)
declare("custom-call", "custom", None, *_CUSTOM)
declare("after-all", "", None, flops=0, mlir="after_all create_token")
declare("add-dependency", "", 2)
declare("async-done copy-done copy-start domain opt-barrier", "", 1, flops=0, mlir="")
declare("infeed outfeed recv recv-done send send-done", "", None, flops=0, mlir="")

declare("rng", "", 2, Attribute("distribution", choices=("UNIFORM", "NORMAL")))
_ALGORITHMS = "DEFAULT", "THREE_FRY", "PHILOX"
_ALGORITHM = Attribute("algorithm", "rng_algorithm", mlir="rng_algorithm", choices=_ALGORITHMS)
declare("rng-bit-generator", "", 1, _ALGORITHM)
declare("rng-get-and-update-state", "", 0, "delta", mlir="xla.rng_get_and_update_state")

# Replica groups are tuples of ids, and none stands for one group of all. With a channel, or with
# global ids, they count other things than replicas: `transforms/mesh/collectives.py` says which.
_CHANNEL = _optional("channel_id")
_GROUPS = "replica_groups", _CHANNEL, _optional("use_global_device_ids")
declare("partition-id replica-id", "", 0)
declare("all-reduce all-reduce-start", "", None, "to_apply", *_GROUPS)
declare("reduce-scatter", "", None, "to_apply", *_GROUPS, "dimensions")
declare("all-gather all-gather-start", "", None, *_GROUPS, "dimensions", flops=0)
# With no dimension, operand i goes to device i. Only StableHLO joins along another than it splits.
_SPLIT = _optional("dimensions"), _optional("concat_dimensions")
declare("all-to-all", "", None, *_GROUPS, *_SPLIT, flops=0)
declare("collective-broadcast ragged-all-to-all", "", None, *_GROUPS)
_PAIRS = "source_target_pairs", _CHANNEL
declare("collective-permute collective-permute-start", "", None, *_PAIRS, flops=0)
declare("all-gather-done all-reduce-done collective-permute-done", "", 1, flops=0)

# StableHLO's ops that HLO lacks. The dynamic ones take sizes as rank-1 operands, in StableHLO's
# order. `dynamic-reshape` takes one such vector, or HLO's scalars.
declare("dynamic-pad dynamic-reshape real-dynamic-slice", "movement", None)
declare("dynamic-broadcast", "movement", None, "dimensions")
declare("dynamic-iota", "constant", None, _IOTA)
declare("dynamic-gather", "movement", None, *_GATHER)
declare("dynamic-convolution", "product", None, *_CONVOLUTION)  # (x, kernel, [spatial, 2] padding)
# (*inputs, *inits, sizes, strides, base dilations, window dilations, padding)
declare("dynamic-reduce-window", "reduction", None, "to_apply")
declare("dynamic-rng-bit-generator", "", None, _ALGORITHM)  # (state, sizes)
declare("dynamic-topk", "reduction", None)  # (x, k)
# Quantized tensors have their storage type; a quantized op is dequantize, op, quantize.
_GRID = "scales", "zero_points", "axis"  # axis is None for one scale
declare("uniform-quantize", "", None, *_GRID, "storage_min", "storage_max")
declare("uniform-dequantize", "", None, *_GRID)
