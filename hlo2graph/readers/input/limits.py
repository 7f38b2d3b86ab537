"""The limits on input of every form. Each is far above any real model, and quick to check."""

from __future__ import annotations

import math

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Computation, Module, Shape, Type

TUPLE_DEPTH = 32
CALL_DEPTH = 100  # calls, loops and branches within each other
RANK = 32
ELEMENTS = 2**48  # of any one array
INLINED_INSTRUCTIONS = 5_000_000  # once every call is inlined
SPLAT_BYTES = 2**34  # of a constant that the file gives as one repeated value
RANDOM_BYTES = 2**35  # of all the random weights of a model
UNPACKED_BYTES = 2**34  # of a gzip file or an .npz archive
UNPACKED_RATIO = 200  # of unpacked to packed size, where it unpacks to more than UNPACKED_FREELY
UNPACKED_FREELY = 2**28
WRAPPERS = 4  # gzip within gzip, and printed strings
DEVICES = 2**20


def past_limit(what: str, limit: int) -> ConversionError:
    return ConversionError(
        f"{what}, past the limit of {limit:,}",
        fix="no real model comes near this limit: check where the file came from",
    )


def check_tuple_depth(depth: int) -> None:
    if depth > TUPLE_DEPTH:
        raise past_limit("the program's tuples nest too deeply", TUPLE_DEPTH)


def check_shape(shape: Shape) -> None:
    if shape.rank > RANK:
        raise past_limit(f"an array has {shape.rank} dimensions", RANK)
    sizes = (dim if isinstance(dim, int) else dim.bound for dim in shape.dims)
    if math.prod(size or 1 for size in sizes) > ELEMENTS:
        raise past_limit(f"the array {shape} has too many elements", ELEMENTS)


def check_unpacked(size: int, packed: int) -> None:
    limit = min(UNPACKED_BYTES, max(UNPACKED_FREELY, UNPACKED_RATIO * packed))
    if size > limit:
        raise ConversionError(
            f"a file of {packed:,} bytes unpacks to more than the limit of {limit:,} bytes",
            fix="if you trust the file, unpack it yourself and pass what it holds",
        )


def check_module(module: Module) -> None:
    depths: dict[Computation, int] = {}
    sizes: dict[Computation, int] = {}
    checked: set[int] = set()  # readers share equal types
    for computation in module.computations:
        depth, size = 0, len(computation.instructions)
        for op in computation.instructions:
            if id(op.shape) not in checked:
                checked.add(id(op.shape))
                _check_type(op.shape, 0)
            if op.opcode == "constant":
                _check_splat(op.name, op.attributes["value"])
            elif op.attributes:
                for callee in op.called:
                    depth, size = max(depth, depths[callee] + 1), size + sizes[callee]
        if depth > CALL_DEPTH:
            raise past_limit("the program's calls nest too deeply", CALL_DEPTH)
        if size > INLINED_INSTRUCTIONS:
            what = f"the program expands to {size:,} instructions or more when calls are inlined"
            raise past_limit(what, INLINED_INSTRUCTIONS)
        depths[computation], sizes[computation] = depth, size


def _check_type(type_: Type, depth: int) -> None:
    if isinstance(type_, Shape):
        check_shape(type_)
    elif isinstance(type_, tuple):
        check_tuple_depth(depth + 1)
        for element in type_:
            _check_type(element, depth + 1)


def _check_splat(name: str, value: object) -> None:
    if isinstance(value, np.ndarray) and value.nbytes > SPLAT_BYTES and not any(value.strides):
        what = f"the splat constant {name!r} expands to {value.nbytes:,} bytes"
        raise past_limit(what, SPLAT_BYTES)
