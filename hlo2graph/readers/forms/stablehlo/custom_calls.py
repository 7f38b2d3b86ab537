"""Custom calls, among them those that stand for an op that StableHLO lacks."""

from __future__ import annotations

from typing import Any

import numpy as np

from hlo2graph.hlo import Computation, Instruction, dtypes
from hlo2graph.readers.forms import backend_config
from hlo2graph.readers.forms.stablehlo.builder import Rules, Site, array_type
from hlo2graph.readers.forms.stablehlo.shapes import dimension, vector

RULES = Rules()

_HOW_TO_CALL = (
    "api_version",
    "custom_call_schedule",
    "operand_layouts",
    "output_operand_aliases",
    "result_layouts",
)


@RULES.reads("custom_call")
def custom_call(s: Site) -> Instruction | list[Instruction]:
    for name in _HOW_TO_CALL:
        s.take(name)
    target, config = s.take("call_target_name"), _config(s)
    effect = s.take("has_side_effect", False)
    called = tuple(s.draft.reader.functions[name] for name in s.take("called_computations", ()))
    sizes = s.ints("indices_of_shape_operands")  # they repeat the results' shapes
    s.operands = [operand for i, operand in enumerate(s.operands) if i not in sizes]
    match target, s.take("mhlo.attributes", {}), called:
        case "mhlo.erf" | "chlo.erf" | "chlo.erfc" | "mhlo.tan" | "chlo.tan", _, ():
            return s.emit(target.partition(".")[2])
        case "mhlo.topk" | "chlo.top_k", {"k": int(k)} as given, ():
            return s.emit("topk", k=k, largest=given.get("largest", True))
        case "stablehlo.dynamic_top_k", _, ():
            return s.emit("dynamic-topk")
        case "stablehlo.dynamic_reduce_window", _, (reducer,):
            return s.emit("dynamic-reduce-window", to_apply=reducer)
        case "stablehlo.dynamic_rng_bit_generator", _, ():
            return s.emit("dynamic-rng-bit-generator", algorithm=s.take("rng_algorithm"))
        case "stablehlo.dynamic_approx_top_k", _, (comparator,) if _aggregates(config):
            return _first_k(s, comparator, config["reduction_dim"])
        case "shape_assertion", _, _:
            config = {"error_message": s.take("error_message", "")}
        case _, given, _ if given and not config:
            config = given
    return s.emit(
        "custom-call",
        target=target,
        backend_config=config,
        has_side_effect=effect,
        computations=called,
    )


def _config(s: Site) -> Any:
    config = s.take("backend_config") or s.take("mhlo.backend_config", b"")
    return _plain(backend_config.parse(config) if isinstance(config, bytes) else config)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) and value.size <= 1 << 16 else value


def _aggregates(config: Any) -> bool:
    if not isinstance(config, dict):
        return False
    return "reduction_dim" in config and bool(config.get("aggregate_to_topk", True))


def _first_k(s: Site, comparator: Computation, axis: int) -> list[Instruction]:
    """On a CPU, XLA's approximate top k is the exact one: a sort, and its first k."""
    b, inputs = s.draft, s.operands[: len(s.op.results)]
    rank = array_type(inputs[0]).rank
    shapes = tuple(x.shape for x in inputs)
    ordered = b.add("sort", shapes, *inputs, to_apply=comparator, dimension=axis % rank)
    sizes = [dimension(b, inputs[0], i) for i in range(rank)]
    sizes[axis] = s.operands[-1]
    window = (
        b.constant([0] * rank, dtypes.S64),
        vector(b, sizes),
        b.constant([1] * rank, dtypes.S64),
    )
    return [
        b.add("real-dynamic-slice", result.type, x, *window)
        for x, result in zip(b.unpack(ordered), s.op.results, strict=True)
    ]
