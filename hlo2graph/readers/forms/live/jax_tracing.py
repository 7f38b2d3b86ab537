"""Traces a JAX function or a model on example arguments, and names its arrays by their paths."""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module, Weight
from hlo2graph.names import Namespace
from hlo2graph.readers.forms.live import jax as stages
from hlo2graph.readers.forms.live import models
from hlo2graph.readers.forms.live.models import Parts

Function = Callable[..., Any]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]

# The Python numbers that are inputs. Where the function needs one to trace, the next line is tried.
_TRACED_NUMBERS = [(bool, int, float, complex), (int, float, complex), (float, complex), ()]


def trace(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Module:
    if models.is_instance(fn, "torch.nn", "Module") and not models.is_model(fn):
        raise ConversionError("from_jax cannot trace a PyTorch module", fix="use from_torch_xla")
    if not callable(fn):
        raise ConversionError(
            f"from_jax takes a function or a model, not a {type(fn).__name__}",
            fix="pass a Lowered, a Compiled or an Exported straight to convert or load",
        )
    attempts = _TRACED_NUMBERS
    if models.is_instance(fn, "equinox._jit", "_JitWrapper"):  # it holds every number static
        fn, attempts = fn.__wrapped__, [()]
    elif isinstance(fn, jax.stages.Wrapped) and (inner := getattr(fn, "__wrapped__", None)):
        # `nnx.jit` writes every variable back, which would hide the true changes.
        fn = inner if type(fn).__module__.startswith("flax") or _owner(inner) else fn
    if isinstance(fn, jax.stages.Wrapped):
        module = _trace_jitted(fn, (args, kwargs))
    else:
        module = _trace_flat(fn, (args, kwargs), attempts)
    return replace(module, form="JAX function")


def _trace_jitted(jitted: Any, arguments: Arguments) -> Module:
    """A function that is jitted already keeps its own static arguments."""
    module = _read(_stage(jitted, arguments))
    leaves = jax.tree.leaves(arguments)
    for examples in (leaves, list(filter(models.is_array, leaves))):
        if len(examples) == len(module.inputs):
            return _with_examples(module, examples)
    return module


def _trace_flat(fn: Function, arguments: Arguments, attempts: Sequence[tuple[type, ...]]) -> Module:
    """JAX gets a function of arrays alone: the model's own, then those of the arguments."""
    model, remake = _owner(fn) or (None, lambda _: fn)
    own = models.split(model)
    present = {type(x) for x in jax.tree.leaves(arguments, is_leaf=models.is_model)}
    *first, last = dict.fromkeys(frozenset(present.intersection(each)) for each in attempts)

    def attempt(numbers: frozenset[type]) -> tuple[Any, Parts]:
        given = _split_arguments(fn, arguments, numbers)

        def flat(weights: list[Any], inputs: list[Any]) -> Any:
            weights = list(map(_like, own.arrays.values(), weights))
            with own.holding(weights) as copy, given.holding(inputs) as (args, kwargs):
                return _arrays_only(remake(copy)(*args, **kwargs))

        flat.__name__ = _name(fn)
        weights = [x[...] if isinstance(x, jax.Ref) else x for x in own.arrays.values()]
        examples = (weights, list(given.arrays.values()))
        return _stage(jax.jit(flat, keep_unused=True), (examples, {})), given

    for numbers in first:
        with contextlib.suppress(ConversionError):
            stage, given = attempt(numbers)
            break
    else:
        stage, given = attempt(last)
    return _named(_read(stage), own, given)


def _stage(jitted: Any, arguments: Arguments) -> Any:
    args, kwargs = arguments
    sizes = [size for x in jax.tree.leaves(arguments) if models.is_array(x) for size in x.shape]
    try:
        if any(map(jax.export.is_symbolic_dim, sizes)):
            return jax.export.export(jitted, platforms=["cpu"])(*args, **kwargs)
        return jitted.trace(*args, **kwargs).lower(lowering_platforms=("cpu",))
    except (ConversionError, Warning):
        raise
    except Exception as error:  # the user's code may raise anything
        raise ConversionError(
            f"JAX cannot trace this function: {type(error).__name__}: {str(error).strip()[:1500]}",
            fix="it must run under jax.jit on these arguments; pass a model that it changes as an "
            "argument, not in a closure",
        ) from error


def _read(stage: Any) -> Module:
    module = stages.read(stage)
    assert isinstance(module, Module)
    return module


def _owner(fn: Any) -> tuple[Any, Callable[[Any], Function]] | None:
    """The model that `fn` is or belongs to, and what makes the same function of a copy."""
    if type(fn) is functools.partial:
        if inner := _owner(fn.func):
            model, remake = inner
            return model, lambda copy: functools.partial(remake(copy), *fn.args, **fn.keywords)
        if fn.args and models.is_model(fn.args[0]):
            rest = fn.args[1:]
            return fn.args[0], lambda copy: functools.partial(fn.func, copy, *rest, **fn.keywords)
    elif hasattr(fn, "__func__") and models.is_model(getattr(fn, "__self__", None)):
        return fn.__self__, lambda copy: types.MethodType(fn.__func__, copy)
    elif models.is_model(fn) or any(map(models.is_array, jax.tree.leaves(fn))):
        return fn, lambda copy: copy
    return None


def _name(fn: Any) -> str:
    return (
        _name(fn.func)
        if type(fn) is functools.partial
        else getattr(fn, "__name__", None) or type(fn).__name__
    )


def _like(original: Any, value: Any) -> Any:
    return jax.new_ref(value) if isinstance(original, jax.Ref) else value


def _arrays_only(result: Any) -> Any:
    """A model in the result may have static leaves, such as its activation function."""

    def is_value(x: Any) -> bool:
        return models.is_array(x) or isinstance(x, _TRACED_NUMBERS[0])

    def kept(x: Any) -> Any:
        if models.is_instance(x, "equinox", "Module"):
            return jax.tree.map(lambda leaf: leaf if models.is_array(leaf) else None, x)
        return None if isinstance(x, str) else x

    if all(map(is_value, jax.tree.leaves(result))):
        return result
    return jax.tree.map(kept, result, is_leaf=models.is_model)


def _split_arguments(fn: Function, arguments: Arguments, numbers: frozenset[type]) -> Parts:
    """The arrays of the arguments, and their Python numbers of these types, by JAX's names."""
    leaves, structure = jax.tree.flatten_with_path(arguments, is_leaf=models.is_model)
    roots, taken = _argument_names(fn, arguments), Namespace()
    pieces, arrays = [], {}
    for (_, place, *path), leaf in leaves:
        root = roots[place.idx if hasattr(place, "idx") else place.key]
        if type(leaf) in numbers or (models.is_array(leaf) and not models.is_model(leaf)):
            piece = Parts({"": leaf}, lambda values: contextlib.nullcontext(values[0]))
        elif models.is_model(leaf):
            piece = models.split(leaf)
        else:
            piece = Parts({}, functools.partial(_static, leaf))
        pieces.append(piece)
        for inner, value in piece.arrays.items():
            arrays[taken.claim(root + jax.tree_util.keystr(tuple(path)) + inner)] = value

    @contextlib.contextmanager
    def holding(values: Sequence[Any]) -> Iterator[Arguments]:
        left = iter(values)
        with contextlib.ExitStack() as stack:
            lent = (piece.holding([next(left) for _ in piece.arrays]) for piece in pieces)
            yield structure.unflatten(list(map(stack.enter_context, lent)))

    return Parts(arrays, holding)


def _static(value: Any, _: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext(value)


def _argument_names(fn: Any, arguments: Arguments) -> dict[int | str, str]:
    """What the function calls each position and each keyword."""
    args, kwargs = arguments
    try:
        described = fn.call if models.is_instance(fn, "keras", "Layer") else fn
        parameters = list(inspect.signature(described).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    rest = {p.kind: p.name for p in parameters}
    more_args = rest.get(inspect.Parameter.VAR_POSITIONAL, "args")
    more_kwargs = rest.get(inspect.Parameter.VAR_KEYWORD, "kwargs")
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    positional += [f"{more_args}[{i}]" for i in range(len(args) - len(positional))]
    known = {p.name for p in parameters}
    keywords = {key: key if key in known else f"{more_kwargs}[{key!r}]" for key in kwargs}
    return dict([*enumerate(positional), *keywords.items()])


def _named(module: Module, own: Parts, given: Parts) -> Module:
    """Bind the model's own arrays. Those of an abstract model have no values, and stay inputs."""
    taken = Namespace(reserved=[*given.arrays, *(weight.name for weight in module.weights)])
    paths = [taken.claim(path.removeprefix(".").removesuffix(".value")) for path in own.arrays]
    names = dict(zip((port.name for port in module.inputs), [*paths, *given.arrays], strict=True))
    module = replace(module, inputs=[replace(x, name=names[x.name]) for x in module.inputs])
    module = _with_examples(module, [*own.arrays.values(), *given.arrays.values()])
    weights = [
        Weight(port.name, module.recorded_inputs.pop(port.leaf), port.leaf)
        for port in module.inputs[: len(paths)]
        if port.leaf is not None and port.leaf in module.recorded_inputs
    ]
    bound = {weight.leaf for weight in weights}
    new = {f"new_{old}": f"new_{name}" for old, name in names.items()}  # the results for refs
    return replace(
        module,
        inputs=[port for port in module.inputs if port.leaf not in bound],
        weights=module.weights + weights,
        outputs=[replace(port, name=new.get(port.name, port.name)) for port in module.outputs],
    )


def _with_examples(module: Module, examples: Sequence[Any]) -> Module:
    def is_concrete(x: Any) -> bool:
        abstract = isinstance(x, jax.ShapeDtypeStruct | jax.core.Tracer | jax.core.ShapedArray)
        donated = isinstance(x, jax.Array) and not abstract and x.is_deleted()
        return not (abstract or donated) and getattr(x, "dtype", None) != jax.dtypes.float0

    recorded = {
        port.leaf: stages.value_for(port, x)
        for port, x in zip(module.inputs, examples, strict=True)
        if port.leaf is not None and is_concrete(x)
    }
    return replace(module, recorded_inputs=recorded)
