"""The IR as HLO text. XLA parses it back, unless it holds what only StableHLO can say."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hlo2graph.hlo import dtypes, opcodes
from hlo2graph.hlo.attributes import Elided, WindowDim
from hlo2graph.hlo.module import Computation, Instruction, Metadata, Module
from hlo2graph.hlo.shape import Shape, Type, leaves
from hlo2graph.names import Namespace

Attributes = dict[str, Any]
_SMALL = 10  # elements; XLA elides a larger constant too


def format_module(module: Module) -> str:
    return format_computations(module.entry, module.name)


def format_computations(entry: Computation, name: str = "main") -> str:
    """A whole module: `entry`, all that it calls, and every constant in full."""
    return _ModulePrinter().module(entry, name)


def format_instruction(instruction: Instruction, *, metadata: bool = False) -> str:
    """One line for a person to read: large constants are elided, and layouts left out."""
    line = _Printer().instruction(instruction)
    return line + _metadata(instruction.metadata) if metadata else line


class _Printer:
    def name(self, named: Instruction | Computation) -> str:
        return f"%{named.name}"

    def type(self, type_: Type) -> str:
        if isinstance(type_, tuple):
            return f"({', '.join(map(self.type, type_))})"
        return self.array_type(type_) if isinstance(type_, Shape) else str(type_)

    def array_type(self, shape: Shape) -> str:
        return str(shape)

    def array(self, array: np.ndarray) -> str:
        return _array(array) if array.size <= _SMALL else "{...}"

    def instruction(self, op: Instruction) -> str:
        attributes = dict(op.attributes)
        if op.opcode == "constant":
            inside = self.literal(attributes.pop("value"))
        elif op.opcode == "parameter":
            inside = str(attributes.pop("number"))
        else:
            inside = ", ".join(map(self.name, op.operands))
        if op.opcode in _RESPELL:
            attributes |= _RESPELL[op.opcode](attributes)
        if "dimension" in attributes:
            attributes["dimensions"] = (attributes.pop("dimension"),)
        if op.opcode == "conditional" and op.operands[0].shape == Shape(dtypes.PRED):
            roles = "true_computation", "false_computation"
            attributes |= zip(roles, attributes.pop("branches"), strict=True)
        if op.opcode == "map":
            attributes["dimensions"] = tuple(range(getattr(op.shape, "rank", 0)))
        if window := attributes.pop("window", None):
            attributes["window"] = _window(window) if isinstance(window, tuple) else window
        declared, suffix = opcodes.find(op.opcode).attributes, ""
        for name, value in attributes.items():
            attribute = declared.get(name) or opcodes.Attribute(name)
            if not attribute.optional or value:
                suffix += f", {attribute.text or name}={self.value(value)}"
        return f"{self.name(op)} = {self.type(op.shape)} {op.opcode}({inside}){suffix}"

    def literal(self, value: Any) -> str:
        if isinstance(value, tuple):
            return f"({', '.join(map(self.literal, value))})"
        return "{...}" if isinstance(value, Elided) else self.array(value)

    def value(self, value: Any) -> str:
        if isinstance(value, Computation):
            return self.name(value)
        if isinstance(value, tuple):
            return f"{{{','.join(map(self.value, value))}}}"
        if isinstance(value, bytes):
            return _quote(value)
        return str(value).lower() if isinstance(value, bool) else str(value)


class _ModulePrinter(_Printer):
    """Prints for XLA's parser: legal and distinct names, layouts, and only HLO's own forms."""

    def __init__(self) -> None:
        self.names: dict[Instruction | Computation, str] = {}
        self.taken = Namespace(".")
        self.blocks: dict[Computation, str] = {}
        self.tupled: dict[Computation, Computation] = {}

    def name(self, named: Instruction | Computation) -> str:
        if named not in self.names:
            self.names[named] = f"%{self.taken.claim(_legal(named.name))}"
        return self.names[named]

    def array_type(self, shape: Shape) -> str:
        dims = (
            str(d) if isinstance(d, int) else "?" if d.bound is None else f"<={d.bound}"
            for d in shape.dims
        )
        layout = self.value(shape.minor_to_major) if shape.minor_to_major else ""
        return f"{dtypes.name(shape.dtype)}[{','.join(dims)}]{layout}"

    def array(self, array: np.ndarray) -> str:
        return _array(array)

    def module(self, entry: Computation, name: str) -> str:
        self.add(entry, "ENTRY ")
        return "\n\n".join([f"HloModule {_legal(name)}", *self.blocks.values()]) + "\n"

    def add(self, computation: Computation, prefix: str = "") -> None:
        lines = [f"{prefix}{self.name(computation)} {{"]
        for original in computation.instructions:
            for op in self.in_hlo(original):
                for callee in op.called:
                    if callee not in self.blocks:
                        self.add(callee)
                is_root = original is computation.root and self.name(op) == self.name(original)
                line = f"{'ROOT ' if is_root else ''}{self.instruction(op)}"
                lines.append(f"  {line}{_metadata(op.metadata)}")
        self.blocks[computation] = "\n".join([*lines, "}"])

    def in_hlo(self, op: Instruction) -> Iterator[Instruction]:
        """`op` as instructions that HLO allows. The last one takes its name."""
        attributes: Attributes
        if re.fullmatch(r"lapack_\w+_ffi", op.attributes.get("target", "")):
            self.names[last := self.lapack_call(op)] = self.name(op)
            yield last
            return
        if op.opcode == "while" and len(op.operands) != 1:
            types = tuple(operand.shape for operand in op.operands)
            yield (first := Instruction(f"{op.name}.state", "tuple", types, op.operands))
            attributes = {role: self.taking_tuple(f) for role, f in op.attributes.items()}
        elif (element := _splat(op)) is not None:
            scalar = Shape(element.dtype)
            yield (first := Instruction(f"{op.name}.1", "constant", scalar, (), {"value": element}))
            attributes = {"dimensions": ()}
        else:
            yield op
            return
        opcode = "broadcast" if op.opcode == "constant" else op.opcode
        last = Instruction(op.name, opcode, op.shape, (first,), attributes, op.metadata)
        self.names[last] = self.name(op)
        yield last

    def lapack_call(self, op: Instruction) -> Instruction:
        """Restore what the IR leaves out: LAPACK takes column-major matrices and one-byte flags."""
        rank = max(shape.rank for x in op.operands for shape in leaves(x.shape))

        def laid_out(type_: Type) -> Type:
            if not isinstance(type_, Shape):
                return tuple(map(laid_out, type_)) if isinstance(type_, tuple) else type_
            order = list(reversed(range(type_.rank)))
            order[:2] = reversed(order[:2]) if type_.rank == rank else order[:2]
            return Shape(type_.dtype, type_.dims, tuple(order))

        config = op.attributes["backend_config"] or {}
        attributes = op.attributes | {
            "backend_config": {key: _Byte(value) for key, value in config.items()},
            "operand_layout_constraints": tuple(self.type(laid_out(x.shape)) for x in op.operands),
        }
        return replace(op, shape=laid_out(op.shape), attributes=attributes)

    def taking_tuple(self, callee: Computation) -> Computation:
        if callee not in self.tupled:
            types = tuple(parameter.shape for parameter in callee.parameters)
            state = Instruction("state", "parameter", types, (), {"number": 0})
            parts = tuple(
                Instruction("part", "get-tuple-element", type_, (state,), {"index": index})
                for index, type_ in enumerate(types)
            )
            call = Instruction("call", "call", callee.root.shape, parts, {"to_apply": callee})
            self.tupled[callee] = Computation(callee.name, [state], [state, *parts, call], call)
        return self.tupled[callee]


def _splat(op: Instruction) -> np.ndarray | None:
    value = op.attributes["value"] if op.opcode == "constant" else None
    if isinstance(value, np.ndarray) and value.size > _SMALL and not any(value.strides):
        return np.array(value.flat[0], value.dtype)
    return None


def _legal(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", name)
    return name if re.match(r"[A-Za-z_]", name) and name not in dtypes.BY_NAME else f"_{name}"


def _quote(data: bytes) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in data)
    return f'"{"".join(plain)}"'


def _metadata(metadata: Metadata) -> str:
    fields = [f"op_name={_quote(metadata.op_name.encode())}"] if metadata.op_name else []
    if metadata.source_file:
        fields.append(f"source_file={_quote(metadata.source_file.encode())}")
        fields.append(f"source_line={metadata.source_line}")
    return f", metadata={{{' '.join(fields)}}}" if fields else ""


def _array(array: np.ndarray) -> str:
    if dtypes.is_float(array.dtype):
        with np.errstate(invalid="ignore"):
            array = array.astype(np.float64 if array.itemsize == 8 else np.float32)
    return _nested(array.tolist(), np.float32 if array.dtype in (dtypes.F32, dtypes.C64) else float)


def _nested(value: Any, real: Callable[[float], Any]) -> str:
    if isinstance(value, list):
        return f"{{{', '.join([_nested(element, real) for element in value])}}}"
    if isinstance(value, complex):
        return f"({_nested(value.real, real)}, {_nested(value.imag, real)})"
    if not isinstance(value, float):
        return str(value).lower()
    return "-nan" if value != value and np.signbit(value) else str(real(value))


def _by_dimension(*columns: Iterable[int]) -> str:
    return "x".join("_".join(map(str, row)) for row in zip(*columns, strict=True))


def _window(window: tuple[WindowDim, ...]) -> str:
    fields = {
        "size": ("size",),
        "stride": ("stride",),
        "pad": ("low", "high"),
        "lhs_dilate": ("base_dilation",),
        "rhs_dilate": ("window_dilation",),
        "rhs_reversal": ("reversal",),
    }
    printed = []
    for label, names in fields.items():
        columns = [[int(getattr(dim, name)) for dim in window] for name in names]
        defaults = [[int(getattr(WindowDim(0), name))] * len(window) for name in names]
        if label == "size" or columns != defaults:
            printed.append(f"{label}={_by_dimension(*columns)}")
    return f"{{{' '.join(printed)}}}"


def _labels(order: tuple[int, ...], first_two: str) -> str:
    labels = [*first_two, *map(str, range(len(order) - 2))]
    return "".join(label for _, label in sorted(zip(order, labels, strict=True)))


class _Byte(int):
    """An integer of MLIR's type `ui8`."""


def _mlir(value: Any) -> str:
    if isinstance(value, _Byte):
        return f"{value} : ui8"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key} = {_mlir(item)}' for key, item in value.items())}}}"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_mlir, value))}]"
    return json.dumps(value, default=str)


# Each of these takes our attributes out of the dictionary, and gives XLA's in their place.


def _convolution(a: Attributes) -> Attributes:
    lhs, rhs = _labels(a.pop("input_order"), "bf"), _labels(a.pop("kernel_order"), "oi")
    return {"dim_labels": f"{lhs}_{rhs}->{_labels(a.pop('output_order'), 'bf')}"}


def _slice(a: Attributes) -> Attributes:
    rows = zip(a.pop("starts"), a.pop("limits"), a.pop("strides"), strict=True)
    return {"slice": tuple(f"[{start}:{limit}:{stride}]" for start, limit, stride in rows)}


def _pad(a: Attributes) -> Attributes:
    return {"padding": _by_dimension(a.pop("low"), a.pop("high"), a.pop("interior"))}


def _custom_call(a: Attributes) -> Attributes:
    config = a.get("backend_config")
    spelled = {"target": a["target"].encode()}
    if isinstance(config, dict) and (config or a["target"].endswith("_ffi")):
        spelled["backend_config"] = _mlir(config).encode()
        spelled["api_version"] = "API_VERSION_TYPED_FFI"
    return spelled


_RESPELL: dict[str, Callable[[Attributes], Attributes]] = {
    "compare": lambda a: {"type": "TOTALORDER"} if a.pop("total_order") else {},
    "iota": lambda a: {"iota_dimension": a.pop("dimension")},
    "slice": _slice,
    "pad": _pad,
    "convolution": _convolution,
    "dynamic-convolution": _convolution,
    "sort": lambda a: {"is_stable": True},
    "fusion": lambda a: {"kind": "kLoop", "calls": a.pop("to_apply")},
    "async-start": lambda a: {"calls": a.pop("to_apply")},
    "rng": lambda a: {"distribution": f"rng_{a['distribution'].lower()}"},
    "rng-bit-generator": lambda a: {"algorithm": f"rng_{a['algorithm'].lower()}"},
    "custom-call": _custom_call,
}
