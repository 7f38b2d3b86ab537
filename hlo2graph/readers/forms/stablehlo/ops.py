"""The ops that are one HLO instruction: their opcodes, and their attributes under XLA's names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Instruction, WindowDim, opcodes
from hlo2graph.readers.forms.devices import notations
from hlo2graph.readers.forms.stablehlo.builder import Rules, Site, array_type

RULES = Rules()
reads = RULES.reads


def _as_declared(opcode: str, s: Site) -> Instruction:
    values = {}
    for name, attribute in opcodes.find(opcode).attributes.items():
        value = s.take(attribute.mlir or name, attribute.default)
        values[name] = tuple(value.ravel().tolist()) if isinstance(value, np.ndarray) else value
    return s.emit(opcode, **values)


# A rule that is written out, here or in another file, takes the place of one of these.
for _opcode, _declared in opcodes.OPCODES.items():
    if not _declared.callees:
        reads(*_declared.mlir)(partial(_as_declared, _opcode))


@reads("constant", "chlo.constant", "arith.constant", "sdy.constant")
def constant(s: Site) -> Instruction:
    if (value := s.take("value")) is None:
        raise ConversionError(
            f"a constant of type {s.shape} is neither dense nor a dense_resource",
            fix="write it as dense<...>",
        )
    return s.emit("constant", value=value)


@reads("copy")
def copy(s: Site) -> Instruction:
    s.take("cross_program_prefetch_index")
    return s.emit("copy")


@reads("compare")
def compare(s: Site) -> Instruction:
    total_order = s.take("compare_type") == "TOTALORDER"
    return s.emit("compare", direction=s.take("comparison_direction"), total_order=total_order)


@reads("dynamic_broadcast_in_dim")
def dynamic_broadcast(s: Site) -> Instruction:
    s.take("known_expanding_dimensions")
    s.take("known_nonexpanding_dimensions")
    return s.emit("dynamic-broadcast", dimensions=s.ints("broadcast_dimensions"))


@reads("dot_general", "ragged_dot", "chlo.ragged_dot")
def dot(s: Site) -> Instruction:
    numbers = s.take("dot_dimension_numbers") or s.take("ragged_dot_dimension_numbers", {})
    fields = {
        "lhs_batch": "lhs_batching",
        "rhs_batch": "rhs_batching",
        "lhs_contracting": "lhs_contracting",
        "rhs_contracting": "rhs_contracting",
    }
    if ragged := s.op.name.endswith("ragged_dot"):
        fields |= {"lhs_ragged": "lhs_ragged", "rhs_group": "rhs_group"}
    attributes = {ours: numbers.get(f"{theirs}_dimensions", ()) for ours, theirs in fields.items()}
    return s.emit("ragged-dot" if ragged else "dot", **attributes)


@reads("convolution", "dynamic_conv")
def convolution(s: Site) -> Instruction:
    labels = [part.split(", ") for part in re.findall(r"\[(.*?)]", s.take("dimension_numbers"))]
    spatial = [str(axis) for axis in range(len(labels[0]) - 2)]
    image, kernel, output = (
        tuple(map(order.index, [*first, *spatial]))
        for order, first in zip(labels, ("bf", "oi", "bf"), strict=True)
    )
    dims = [array_type(s.operands[1]).dims[axis] for axis in kernel[2:]]
    sizes = [size if isinstance(size, int) else -1 for size in dims]
    if dynamic := s.op.name.endswith("dynamic_conv"):
        s.take("padding")  # MHLO has it twice, and the operand counts
    return s.emit(
        "dynamic-convolution" if dynamic else "convolution",
        window=_window(s, sizes, "lhs_dilation", "rhs_dilation"),
        input_order=image,
        kernel_order=kernel,
        output_order=output,
        feature_group_count=s.take("feature_group_count"),
        batch_group_count=s.take("batch_group_count"),
    )


def _window(s: Site, sizes: Sequence[int], base: str, inner: str) -> tuple[WindowDim, ...]:
    ones = [1] * len(sizes)
    padding = s.ints("padding") or [0, 0] * len(sizes)
    strides = s.ints("window_strides") or ones
    bases, inners = s.ints(base) or ones, s.ints(inner) or ones
    flips = map(bool, s.ints("window_reversal") or [False] * len(sizes))
    return tuple(map(WindowDim, sizes, strides, padding[::2], padding[1::2], bases, inners, flips))


def _numbers(numbers: dict[str, Any], *lists: str) -> dict[str, Any]:
    return {**dict.fromkeys(lists, ()), "index_vector_dim": 0, **numbers}


@reads("gather", "dynamic_gather")
def gather(s: Site) -> Instruction:
    numbers = _numbers(
        s.take("dimension_numbers"),
        "offset_dims",
        "collapsed_slice_dims",
        "start_index_map",
        "operand_batching_dims",
        "start_indices_batching_dims",
    )
    if s.op.name.endswith("dynamic_gather"):
        return s.emit("dynamic-gather", **numbers)
    return s.emit("gather", **numbers, slice_sizes=s.ints("slice_sizes"))


def _promote(s: Site, positions: Sequence[int], region: int = 0) -> None:
    """A StableHLO region may work in a wider type than its operands, which HLO must be told."""
    arguments = s.block(region).arguments
    for count, position in enumerate(positions):
        wanted, given = arguments[count % (len(arguments) // 2)], s.op.operands[position]
        if wanted.quantization != given.quantization:
            s.attributes["requantizes_operands"] = True  # unknown to conversion, which refuses it
        s.operands[position] = s.draft.convert(s.operands[position], array_type(wanted).dtype)


@reads("scatter")
def scatter(s: Site) -> Instruction:
    count = len(s.op.results)
    _promote(s, [*range(count), *range(count + 1, 2 * count + 1)])
    numbers = _numbers(
        s.take("scatter_dimension_numbers"),
        "update_window_dims",
        "inserted_window_dims",
        "scatter_dims_to_operand_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
    )
    unique = s.take("unique_indices", False)
    return s.emit("scatter", to_apply=s.region(), **numbers, unique_indices=unique)


@reads("reduce")
def reduce(s: Site) -> Instruction:
    _promote(s, range(len(s.operands)))
    return s.emit("reduce", to_apply=s.region(), dimensions=s.ints("dimensions"))


@reads("reduce_window")
def reduce_window(s: Site) -> Instruction:
    _promote(s, range(len(s.operands)))
    window = _window(s, s.ints("window_dimensions"), "base_dilations", "window_dilations")
    return s.emit("reduce-window", to_apply=s.region(), window=window)


@reads("select_and_scatter")
def select_and_scatter(s: Site) -> Instruction:
    _promote(s, [1, 2], region=1)
    sizes = s.ints("window_dimensions", [1] * array_type(s.operands[0]).rank)
    window = _window(s, sizes, "base_dilations", "window_dilations")
    return s.emit("select-and-scatter", select=s.region(0), scatter=s.region(1), window=window)


@reads("map")
def map_(s: Site) -> Instruction:
    s.take("dimensions")
    return s.emit("map", to_apply=s.region())


@reads("sort")
def sort(s: Site) -> Instruction:
    s.take("is_stable")
    dimension = s.take("dimension", -1) % max(array_type(s.operands[0]).rank, 1)
    return s.emit("sort", to_apply=s.region(), dimension=dimension)


@reads("scan", "chlo.scan")
def scan(s: Site) -> Instruction:
    _, carries = s.take("operandSegmentSizes")
    for hint in ("resultSegmentSizes", "is_associative", "scan_dim_size"):
        s.take(hint)
    return s.emit(
        "scan",
        to_apply=s.region(),
        dimension=s.take("dimension"),
        num_carries=carries,
        is_reverse=s.take("is_reverse", False),
    )


@reads("rng")
def rng(s: Site) -> Instruction:
    if array_type(s.op.results[0]).is_static:
        del s.operands[2:]
    return s.emit("rng", distribution=s.take("rng_distribution"))


@reads("all_gather", "all_reduce", "all_to_all", "collective_broadcast", "reduce_scatter")
def collective(s: Site) -> Instruction:
    if isinstance(groups := s.take("replica_groups"), str):
        groups = notations.groups_by_axes(groups, s.draft.reader.stated.grids)
    if not isinstance(groups, np.ndarray):
        return s.unknown()
    opcode = s.op.name.partition(".")[2].replace("_", "-")
    rows = tuple(tuple(device for device in row if device >= 0) for row in groups.tolist())
    attributes: dict[str, Any] = {"replica_groups": rows, "channel_id": _channel(s)}
    attributes["use_global_device_ids"] = "use_global_device_ids" in s.attributes
    for name in ("all_gather_dim", "scatter_dimension", "split_dimension"):
        if name in s.attributes:
            attributes["dimensions"] = (s.take(name),)
    if opcode == "all-to-all":
        joined, count = (s.take("concat_dimension"),), s.take("split_count")
        attributes["concat_dimensions"] = joined * (
            count > 1 and joined != attributes["dimensions"]
        )
    if s.op.regions:
        _promote(s, range(len(s.operands)))
        attributes["to_apply"] = s.region()
    return s.emit(opcode, **attributes)


@reads("collective_permute")
def collective_permute(s: Site) -> Instruction:
    pairs = tuple(map(tuple, s.take("source_target_pairs").tolist()))
    return s.emit("collective-permute", source_target_pairs=pairs, channel_id=_channel(s))


def _channel(s: Site) -> int:
    found = re.search(r"handle = (\d+)", str(s.take("channel_handle")))
    return int(found[1]) if found else 0


@reads("infeed", "outfeed", "send", "recv")
def transfer(s: Site) -> Instruction:
    return s.draft.add(s.op.name.partition(".")[2], s.shape, *s.operands)


@reads("uniform_quantize", "uniform_dequantize")
def quantize(s: Site) -> Instruction:
    q = s.op.results[0].quantization or s.op.operands[0].quantization
    assert q is not None
    grid = {"scales": q.scales, "zero_points": q.zero_points, "axis": q.axis}
    if s.op.name.endswith("dequantize"):
        return s.emit("uniform-dequantize", **grid)
    return s.emit("uniform-quantize", **grid, storage_min=q.storage_min, storage_max=q.storage_max)
