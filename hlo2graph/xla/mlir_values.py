"""MLIR's types, attributes and locations as Python values. Imported in the child process only."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Elided, Metadata, Shape, Symbol, Token, Type, dtypes
from hlo2graph.hlo.dtypes import DType
from hlo2graph.xla.mlir_records import Quantization

_ELIDED = Elided(
    "print the module without large_elements_limit, as jax.jit(f).lower(*args).as_text() does, "
    "or save it as bytecode"
)
_ALIASES = {
    "i1": "pred",
    "index": "s64",
    "complex<f32>": "c64",
    "complex<f64>": "c128",
    "!shape.size": "s64",
    "!shape.witness": "pred",
}
_QUANTIZED = re.compile(
    r"!quant\.uniform<(\w+)(?:<(-?\d+):(-?\d+)>)?:(\w+)(?::(\d+))?, \{?([^{}]*)\}?>"
)
# The first jaxlib 0.10 has one class for all locations, with these methods.
_OLD_TESTS = {
    "FileLineColLoc": "is_a_file",
    "NameLoc": "is_a_name",
    "CallSiteLoc": "is_a_callsite",
    "FusedLoc": "is_a_fused",
}
_ARRAYS = (
    ir.DenseBoolArrayAttr,
    ir.DenseI8ArrayAttr,
    ir.DenseI16ArrayAttr,
    ir.DenseI32ArrayAttr,
    ir.DenseI64ArrayAttr,
    ir.DenseF32ArrayAttr,
    ir.DenseF64ArrayAttr,
)


def read_type(type_: ir.Type) -> tuple[Type, Quantization | None]:
    if isinstance(type_, ir.TupleType):
        return tuple(read_type(type_.get_type(i))[0] for i in range(type_.num_types)), None
    if isinstance(type_, ir.UnrankedTensorType):
        raise ConversionError(
            f"the type {type_} has no rank",
            fix="export with inputs of known rank; their sizes may stay dynamic",
        )
    if not isinstance(type_, ir.RankedTensorType):
        text = str(type_)
        if future := re.fullmatch(r"!stablehlo\.future<(.*)>", text):
            inner = read_type(ir.Type.parse(f"tuple<{future[1]}>"))[0]
            return inner[0] if isinstance(inner, tuple) and len(inner) == 1 else inner, None
        return Token() if text.endswith("hlo.token") else Shape(_dtype(text)), None
    bounds = _bounds(type_)
    dims = tuple(
        size if size >= 0 else Symbol(bound=bound)
        for size, bound in zip(type_.shape, bounds, strict=True)
    )
    element = str(type_.element_type)
    if quantized := _QUANTIZED.fullmatch(element):
        return Shape(_dtype(quantized[1]), dims), _quantization(quantized)
    return Shape(_dtype(element), dims), None


def _bounds(type_: ir.RankedTensorType) -> list[int | None]:
    if type_.encoding is None:
        return [None] * type_.rank
    found = re.fullmatch(
        r"#\w+\.(?:bounds<|type_extensions<bounds = \[)(.*?)]?>", f"{type_.encoding}"
    )
    if not found:
        raise ConversionError(f"the encoding of the type {type_} is no part of XLA")
    return [int(bound) if bound.isdigit() else None for bound in found[1].split(", ")]


def _dtype(text: str) -> DType:
    name = _ALIASES.get(text) or re.sub("^s?i", "s", re.sub("^ui", "u", text.lower()))
    if name not in dtypes.BY_NAME:
        raise ConversionError(f"the type {text[:200]} is not supported")
    return dtypes.BY_NAME[name]


def _quantization(match: re.Match[str]) -> Quantization:
    storage, low, high, expressed, axis, parameters = match.groups()
    pairs = [pair.partition(":") for pair in parameters.split(",")]
    limits = dtypes.limits(_dtype(storage)) if low is None else (int(low), int(high))
    return Quantization(
        _dtype(expressed),
        tuple(float(_number(scale.strip(), dtypes.F64)) for scale, _, _ in pairs),
        tuple(int(zero or 0) for _, _, zero in pairs),
        None if axis is None else int(axis),
        *limits,
    )


def read_attribute(attribute: ir.Attribute) -> Any:
    if isinstance(attribute, ir.StringAttr):
        return attribute.value_bytes.decode(errors="replace")
    if isinstance(attribute, (ir.BoolAttr, ir.IntegerAttr, ir.FloatAttr, ir.FlatSymbolRefAttr)):
        return attribute.value
    if isinstance(attribute, _ARRAYS):
        return tuple(attribute)
    if isinstance(attribute, ir.ArrayAttr):
        return tuple(map(read_attribute, attribute))
    if isinstance(attribute, ir.DictAttr):
        return {entry.name: read_attribute(entry.attr) for entry in attribute}
    if isinstance(attribute, ir.DenseElementsAttr):
        return _dense(attribute)
    text = str(attribute)
    if enum := re.fullmatch(r"#\w+(?:<\w+ |\.\w+<)([A-Z_]+)>", text):
        return enum[1]
    if re.match(r"#\w+hlo\.(dot|gather|scatter)<|#\w+\.ragged_dot<", text):
        fields = re.findall(r"(\w+) = (\[[^\]]*]|-?\d+)", text)
        return {name: _integers(value) for name, value in fields}
    return text


def _integers(text: str) -> int | tuple[int, ...]:
    return tuple(map(int, re.findall(r"-?\d+", text))) if text.startswith("[") else int(text)


def _dense(attribute: ir.DenseElementsAttr) -> np.ndarray:
    shape = read_type(attribute.type)[0]
    assert isinstance(shape, Shape)
    if shape.dtype.isbuiltin == 1 and not attribute.is_splat:
        return np.asarray(memoryview(attribute)).view(shape.dtype)
    return _from_text(str(attribute), shape)


def read_constant(op: ir.Operation, shape: Shape) -> np.ndarray | Elided | None:
    """A constant's value. The bindings show complex values and blobs only when they print them."""
    if not dtypes.is_complex(shape.dtype):
        attribute = op.attributes["value"]
        if isinstance(attribute, ir.DenseElementsAttr):
            return _dense(attribute).view(shape.dtype)  # quantized u8 is written as i8
        if isinstance(attribute, (ir.BoolAttr, ir.IntegerAttr, ir.FloatAttr)):
            return np.array(attribute.value).astype(shape.dtype)
    alone = op.clone(ip=False).operation  # an op with no parent prints its blobs
    text = alone.get_asm(print_generic_op_form=True)
    if start := re.search(r"value = (?=dense<)", text):
        return _from_text(text[start.end() :], shape)
    if "value = dense_resource<" not in text:
        return None
    blob = re.search(r'dialect_resources:.*?: "0x[0-9A-F]{8}([0-9A-F]*)"', text, re.DOTALL)
    return _from_bytes(bytes.fromhex(blob[1]), shape) if blob else _ELIDED


def _from_text(text: str, shape: Shape) -> np.ndarray:
    body = text[len("dense<") : text.index(">")]
    if body.startswith('"0x'):
        return _from_bytes(bytes.fromhex(body[3:-1]), shape)
    part = dtypes.real_part(shape.dtype)
    numbers = [_number(word, part) for word in re.findall(r"[^\s,()\[\]]+", body)]
    flat = np.array(numbers, part).view(shape.dtype)
    try:
        return np.broadcast_to(flat[0], _sizes(shape)) if flat.size == 1 else _shaped(flat, shape)
    except ValueError:
        raise ConversionError(f"a constant of type {shape} is too large to exist") from None


def _from_bytes(raw: bytes, shape: Shape) -> np.ndarray:
    if len(raw) != math.prod(_sizes(shape)) * shape.dtype.itemsize:
        raise ConversionError(f"a constant of type {shape} holds {len(raw)} bytes")
    if shape.dtype == dtypes.PRED:
        return _shaped(np.frombuffer(raw, np.uint8) != 0, shape)
    return _shaped(np.frombuffer(raw, shape.dtype), shape)


def _shaped(flat: np.ndarray, shape: Shape) -> np.ndarray:
    return flat.reshape(_sizes(shape))


def _sizes(shape: Shape) -> list[int]:
    return [size for size in shape.dims if isinstance(size, int)]


def _number(word: str, dtype: DType) -> Any:
    if word.startswith("0x"):  # the bits of a float that has no exact decimal form
        return np.array(int(word, 16), f"u{dtype.itemsize}").view(dtype)[()]
    if dtype == dtypes.PRED:
        return word == "true"
    return float(word) if dtypes.is_float(dtype) else int(word)


def _is(location: ir.Location, kind: str) -> bool:
    if hasattr(ir, kind):
        return isinstance(location, getattr(ir, kind))
    return getattr(location, _OLD_TESTS[kind])()


def read_location(location: ir.Location) -> Metadata:
    """The outermost name, and the innermost line of the user's code."""
    name, pending = "", [location]
    while pending:
        at = pending.pop()
        if _is(at, "FileLineColLoc") and at.filename != "-":  # "-" is the MLIR text itself
            return Metadata(name, at.filename, at.start_line)
        if _is(at, "NameLoc"):
            if not (name or at.name_str.endswith(":")):  # "add:" is only the op's type
                name = at.name_str
            pending.append(at.child_loc)
        elif _is(at, "CallSiteLoc"):
            pending += [at.caller, at.callee]
        elif _is(at, "FusedLoc"):
            pending += reversed(at.locations)
    return Metadata(name)
