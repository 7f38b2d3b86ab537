"""Decides which parameters become weights, and where their values come from."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Input, Module, roles
from hlo2graph.names import listing
from hlo2graph.readers.binding import random_weights
from hlo2graph.readers.binding.index import Index
from hlo2graph.readers.binding.weights import bind, warn_of_partial_trees, with_values


def give_values(
    module: Module, weights: Any, keep: Sequence[str | int] | None, random: bool
) -> Module:
    """The user's values come first, then those of a recorded call, and random ones last."""
    bound = module if weights is None else bind(module, weights)
    if keep is not None:
        wanted = _all_but(bound, _kept_names(module, keep))
    elif random:
        guessed = {port.name for port in roles.find(module).weights}
        wanted = [port for port in bound.inputs if port.name in guessed]
    else:
        if weights is not None:
            warn_of_partial_trees(module, bound)
        return bound
    values = module.recorded_inputs
    unread = {port for port in wanted if port.leaf is None}
    bound = replace(bound, inputs=[port for port in bound.inputs if port not in unread])
    bound = with_values(bound, {x: values[x.leaf] for x in wanted if x.leaf in values})
    lacking = [port for port in wanted if port not in unread and port.leaf not in values]
    if random:
        return random_weights.fill(bound, lacking)
    if lacking:
        listed = listing((f"{port.name} {port.shape}" for port in lacking), 40)
        raise ConversionError(
            f"these parameters are to be weights, and have no value: {listed}",
            fix="give them with --weights, record them with `hlo2graph capture --values`, add them "
            "to --keep-inputs, or make values up with --random-weights",
        )
    return bound


def _kept_names(module: Module, wanted: Sequence[str | int] | str) -> set[str]:
    """Each of `wanted` is an input's name, its position, the end of its path, or an argument."""
    wanted = [wanted] if isinstance(wanted, str | int) else wanted
    if not isinstance(wanted, Collection) or not all(isinstance(x, str | int) for x in wanted):
        raise ConversionError(f"keep_inputs must be a list of names, such as ['x']: got {wanted!r}")
    index, inputs, kept = Index(module), set(module.inputs), set()
    for key in wanted:
        found = index.within(key) if isinstance(key, str) and not key.isdecimal() else []
        found = found or [port for port in [index.find((key,))] if port in inputs and port]
        if not found:
            raise ConversionError(
                f"the program has no input {key!r} to keep",
                fix=f"its inputs are: {listing((port.name for port in module.inputs), 20)}",
            )
        kept |= {port.name for port in found}
    return kept


def _all_but(module: Module, kept: set[str]) -> list[Input]:
    if bound := sorted(kept - {port.name for port in module.inputs}):
        raise ConversionError(
            f"{listing(bound)} cannot be kept as an input, since the weights have a value for it",
            fix="leave it out of the weights, or out of --keep-inputs",
        )
    return [port for port in module.inputs if port.name not in kept]
