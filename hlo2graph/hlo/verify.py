"""Whether an instruction has the operands, and calls the computations, that its opcode needs.

No verifier of XLA's has seen a proto that we read, and every later stage relies on these checks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hlo2graph.hlo import (
    Computation,
    Instruction,
    Shape,
    Type,
    dtypes,
    format_type,
    opcodes,
    shape_rules,
)
from hlo2graph.hlo.shape import agree
from hlo2graph.hlo.shape_rules import Malformed, require

_CHANGES_TYPE = {"abs", "compare", "complex", "convert", "imag", "is-finite", "real"}
_PRED = Shape(dtypes.PRED)


def check_instruction(op: Instruction) -> None:
    """Raise `Malformed` where it does not fit together. An unknown opcode passes."""
    types = [operand.shape for operand in op.operands]
    declared = opcodes.find(op.opcode)
    if declared.operands not in (None, len(types)):
        raise Malformed(f"it has {len(types)} operands, and should have {declared.operands}")
    for name, attribute in declared.attributes.items():
        if attribute.choices and (value := op.attributes.get(name)) not in attribute.choices:
            raise Malformed(f"its {name} is {value!r}")
    if declared.kind == "elementwise":
        _elementwise(op, types)
    elif op.opcode in shape_rules.RULES:
        shape_rules.check(op, _arrays(types))
    if op.opcode in _STRUCTURE:
        _STRUCTURE[op.opcode](op, types)


def _arrays(types: Sequence[Type]) -> list[Shape]:
    arrays = [type_ for type_ in types if isinstance(type_, Shape)]
    require(len(arrays) == len(types), "it has a tuple or a token in place of an array")
    return arrays


def _fits(a: Type, b: Type) -> bool:
    if a is b:
        return True
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_fits, a, b))
    if isinstance(a, Shape) and isinstance(b, Shape):
        return shape_rules.same_kind(a, b) and agree(a.dims, b.dims)
    return a == b


def _expect(found: Type, wanted: Type, what: str) -> None:
    if not _fits(found, wanted):
        raise Malformed(f"{what} is {format_type(found)[:200]}, not {format_type(wanted)[:200]}")


def _elementwise(op: Instruction, types: list[Type]) -> None:
    if all(type_ is op.shape for type_ in types) and isinstance(op.shape, Shape):
        return
    result, first, *others = _arrays([op.shape, *types])
    if op.opcode != "stochastic-convert":
        for other in others:
            _expect(other, first, "its second operand")
    keeps_type = op.opcode not in _CHANGES_TYPE and op.opcode != "stochastic-convert"
    _expect(result, Shape((first if keeps_type else result).dtype, first.dims), "its shape")


def _select(op: Instruction, types: list[Type]) -> None:
    (which,) = _arrays(types[:1])
    dims = op.shape.dims if isinstance(op.shape, Shape) and which.rank else ()
    _expect(which, Shape(dtypes.PRED, dims), "its condition")
    for type_ in types[1:]:
        _expect(type_, op.shape, "an operand")


def _clamp(op: Instruction, types: list[Type]) -> None:
    low, x, high = _arrays(types)
    _expect(op.shape, x, "its shape")
    for bound in (low, high):
        _expect(bound, x if bound.rank else Shape(x.dtype), "a bound")


def _get_tuple_element(op: Instruction, types: list[Type]) -> None:
    whole, index = types[0], op.attributes["index"]
    if not isinstance(whole, tuple) or not 0 <= index < len(whole):
        raise Malformed(f"its operand has no element {index}")
    _expect(op.shape, whole[index], "its shape")


def _calls(callee: Computation, arguments: Sequence[Type], result: Type | None) -> None:
    parameters = tuple(parameter.shape for parameter in callee.parameters)
    if not _fits(parameters, tuple(arguments)):
        _expect(parameters, tuple(arguments), f"what {callee.name} takes")
    if result is not None:
        _expect(callee.root.shape, result, f"the result of {callee.name}")


def _while(op: Instruction, types: list[Type]) -> None:
    _expect(op.shape, types[0], "its shape")
    _calls(op.attributes["condition"], types, _PRED)
    _calls(op.attributes["body"], types, op.shape)


def _conditional(op: Instruction, types: list[Type]) -> None:
    branches = op.attributes["branches"]
    require(
        0 < len(branches) == len(types) - 1, "it needs an index, and an operand for each branch"
    )
    if types[0] != _PRED or len(branches) != 2:
        _expect(types[0], Shape(dtypes.S32), "its index")
    for branch, argument in zip(branches, types[1:], strict=True):
        _calls(branch, [argument], op.shape)


def _scalars(types: Sequence[Type]) -> list[Type]:
    return [Shape(shape.dtype) for shape in _arrays(types)]


def _combines(callee: Computation, count: int) -> None:
    """Its own types decide, since it may accumulate in a wider type than the operands'."""
    takes = _scalars([parameter.shape for parameter in callee.parameters[:count]])
    require(len(takes) == count, f"{callee.name} should take {2 * count} scalars")
    whole = count > 1 or isinstance(callee.root.shape, tuple)
    _calls(callee, takes * 2, tuple(takes) if whole else takes[0])


def _select_and_scatter(op: Instruction, types: list[Type]) -> None:
    _calls(op.attributes["select"], _scalars(types[:1]) * 2, _PRED)
    _combines(op.attributes["scatter"], 1)


def _sort(op: Instruction, types: list[Type]) -> None:
    _calls(op.attributes["to_apply"], [s for s in _scalars(types) for _ in range(2)], _PRED)


def _passes_on(op: Instruction, types: list[Type]) -> None:
    _expect(op.shape, types[0], "its shape")


_STRUCTURE: dict[str, Callable[[Instruction, list[Type]], None]] = {
    "tuple": lambda op, types: _expect(op.shape, tuple(types), "its shape"),
    "get-tuple-element": _get_tuple_element,
    "select": _select,
    "clamp": _clamp,
    "while": _while,
    "conditional": _conditional,
    "sort": _sort,
    "select-and-scatter": _select_and_scatter,
    "map": lambda op, types: _calls(
        op.attributes["to_apply"], _scalars(types), _scalars([op.shape])[0]
    ),
    **dict.fromkeys(("copy", "opt-barrier", "add-dependency", "domain"), _passes_on),
    **dict.fromkeys(
        ("call", "fusion"), lambda op, types: _calls(op.attributes["to_apply"], types, op.shape)
    ),
    **dict.fromkeys(
        ("reduce", "reduce-window", "scatter"),
        lambda op, types: _combines(op.attributes["to_apply"], len(types) // 2),
    ),
}
