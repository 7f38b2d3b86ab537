"""Traces a PyTorch module on PyTorch/XLA's lazy tensors, and names the parameters of its HLO."""

from __future__ import annotations

import inspect
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from hlo2graph.errors import ConversionError, ConversionWarning
from hlo2graph.hlo import Input, Module, Shape
from hlo2graph.readers.binding.trees import as_array
from hlo2graph.readers.forms import containers, proto


def trace(model: Any, args: tuple[Any, ...]) -> Module:
    try:
        import torch
        import torch_xla
        from torch.utils import _pytree as pytree
    except ImportError as error:
        raise ConversionError(
            f"from_torch_xla needs torch_xla, which does not import: {error}",
            fix="install the two in one version: pip install torch==2.9.0 torch_xla==2.9.0",
        ) from None
    if not isinstance(model, torch.nn.Module):
        raise ConversionError(
            f"from_torch_xla takes a torch.nn.Module, not a {type(model).__name__}",
            fix="call the function from the forward method of a module",
        )
    state = dict([*model.named_parameters(), *model.named_buffers()])
    paths, structure = pytree.tree_flatten_with_path(args)
    tensors = {i: x for i, (_, x) in enumerate(paths) if isinstance(x, torch.Tensor)}
    lazy_state = dict(zip(state, _on_device(list(state.values())), strict=True))
    lazy_inputs = dict(zip(tensors, _on_device(list(tensors.values())), strict=True))

    # The model gets clones: after an update in place, a tensor no longer stands for its parameter.
    leaves = [lazy_inputs[i].clone() if i in tensors else x for i, (_, x) in enumerate(paths)]
    before = _executions()
    with torch.no_grad():
        clones = {name: x.clone() for name, x in lazy_state.items()}
        result = torch.func.functional_call(model, clones, structure.unflatten(leaves))
    _refuse_cuts(before, _executions())
    found = pytree.tree_leaves_with_path(result)
    outputs = [(path, y) for path, y in found if isinstance(y, torch.Tensor)]
    if not outputs or any(y.device.type != "xla" for _, y in outputs):
        raise ConversionError(
            "the model must return tensors, all of them on the XLA device",
            fix="create tensors with device=x.device, and return them in tuples, lists or dicts",
        )
    context = torch_xla._XLAC.lowering.LoweringContext(type(model).__name__)
    context.build([y for _, y in outputs])
    module = proto.read(context.hlo())
    if any(op.opcode.startswith("rng") for op in module.entry.instructions):
        warnings.warn(
            "the model draws random numbers, and their seed is built in; for dropout, call .eval()",
            ConversionWarning,
            stacklevel=3,
        )

    shapes, positional = [port.shape for port in module.inputs], _positional_names(model)
    inputs = []
    for i, x in lazy_inputs.items():
        first, *rest = paths[i][0]
        name = positional.get(first.idx, f"arg{first.idx}") + pytree.keystr(tuple(rest))
        if (leaf := context.tensor_parameter_id(x)) >= 0:
            inputs.append(Input(name, shapes[leaf], leaf))
        else:
            inputs.append(
                Input(name, Shape(as_array(tensors[i], name).dtype, tuple(x.shape)), None)
            )
    weights: dict[int, tuple[str, np.ndarray]] = {
        leaf: (name, as_array(state[name], name).copy())
        for name, x in lazy_state.items()
        if (leaf := context.tensor_parameter_id(x)) >= 0
    }
    constants = sorted(set(range(len(shapes))) - set(weights) - {port.leaf for port in inputs})
    held = context.device_parameter_id_tensor_mapping() if constants else {}
    weights |= {n: (f"constant_{n}", as_array(held[n], f"constant_{n}")) for n in constants}
    keys = [getattr(path[0], "key", "") if len(path) == 1 else "" for path, _ in outputs]
    module = containers.with_signature(module, inputs, weights, [str(key) for key in keys])
    containers.make_constant(module, constants)
    examples = {
        port.leaf: as_array(x, port.name).astype(port.shape.dtype)
        for port, x in zip(inputs, tensors.values(), strict=True)
        if port.leaf is not None
    }
    used = dict(weights.values())
    entries = {k: x for k, x in model.state_dict().items() if isinstance(x, torch.Tensor)}
    kept = {k: used[k] if k in used else as_array(x, k).copy() for k, x in entries.items()}
    module = replace(module, recorded_inputs=examples, state_dict=kept)
    return replace(module, form="PyTorch module", producer="PyTorch/XLA")


def _on_device(tensors: list[Any]) -> list[Any]:
    """Unlike `.to(device)`, this gives each scalar a parameter of its own, even a 0 or a 1."""
    import torch_xla

    copies = [x.detach().cpu() for x in tensors]
    devices = [str(torch_xla.device())] * len(copies)
    return list(torch_xla._XLAC._xla_tensors_from_aten(copies, devices))


def _executions() -> dict[str, int]:
    """Counts of what ran for real: ops that fell back to the CPU, graphs, and transfers."""
    from torch_xla.debug import metrics

    counts = {n: metrics.counter_value(n) for n in metrics.counter_names() if "aten::" in n}
    for name in ("ExecuteTime", "TransferFromDeviceTime"):
        counts[name] = (metrics.metric_data(name) or [0])[0]
    return counts


def _refuse_cuts(before: dict[str, int], after: dict[str, int]) -> None:
    """Whatever is computed during the trace would be frozen at the example's value."""
    grown = [name for name, count in after.items() if count != before.get(name, 0)]
    if ops := [name for name in grown if "::" in name and "_local_scalar_dense" not in name]:
        raise ConversionError(
            f"PyTorch/XLA runs {', '.join(ops)} on the CPU, which cuts the graph: "
            "all that comes before would be frozen at the example's values",
            fix="write that step with ops that PyTorch/XLA lowers",
        )
    if grown:
        raise ConversionError(
            "the model reads the value of a tensor while it is traced (.item(), an if on a tensor, "
            ".cpu(), print or torch_xla.sync()), which cuts the graph at the example's values",
            fix="keep the step in tensors, with torch.where for example",
        )


def _positional_names(model: Any) -> dict[int, str]:
    parameters = inspect.signature(model.forward).parameters.values()
    return {i: p.name for i, p in enumerate(parameters) if p.kind <= p.POSITIONAL_OR_KEYWORD}
