"""What a module says of the two axes that the transforms carry: devices, and freed rows."""

from __future__ import annotations

from hlo2graph.errors import ConversionError
from hlo2graph.hlo.mesh import TO_WHOLE
from hlo2graph.hlo.module import Computation, Module
from hlo2graph.hlo.shape import Dim


def freed_axes(module: Module) -> dict[Dim, tuple[int, dict[int, int]]]:
    """The axes that were traced at one size and are declared with another, or with a name.

    For each new size: the traced one, and the axis by leaf.
    """
    traced = module.entry.parameter_leaves
    found: dict[Dim, tuple[int, dict[int, int]]] = {}
    for x in module.inputs:
        for axis, old in enumerate(() if x.leaf is None else traced[x.leaf].dims):
            if x.leaf is not None and isinstance(old, int) and (new := x.shape.dims[axis]) != old:
                size, axes = found.setdefault(new, (old, {}))
                if size != old or axes.setdefault(x.leaf, axis) != axis:
                    raise ConversionError(
                        f"{x.name}:{axis} cannot be {new} too: "
                        + (
                            f"it is {old} long, not {size}"
                            if size != old
                            else "one array's rows lie along one axis"
                        ),
                        fix="give it a name of its own, or leave it as it is",
                    )
    return found


def has_code_for_each_device(module: Module) -> bool:
    """Whether the devices differ in more than hints say."""
    return any("shardings" in op.attributes for op in module.instructions())


def manual_bodies(module: Module) -> dict[Computation, tuple[str, ...]]:
    """The computation of each `shard_map`, and the axes of the mesh that are manual in it."""
    bodies = {}
    for op in module.instructions():
        is_shardy = "manual_axes" in op.attributes
        is_end = op.attributes.get("target") in TO_WHOLE and "shardings" in op.attributes
        for x in (
            op.operands if is_end and (is_shardy or op.attributes["target"] == TO_WHOLE[1]) else ()
        ):
            while x.opcode == "get-tuple-element" or x.attributes.get("target") == "Sharding":
                x = x.operands[0]
            if x.opcode == "call":
                bodies[x.attributes["to_apply"]] = op.attributes.get("manual_axes", ())
    return bodies
