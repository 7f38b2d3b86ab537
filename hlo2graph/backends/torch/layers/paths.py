"""Where each layer and each weight lies in the tree: by names, scopes or structure."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import TypeAlias

from hlo2graph.backends.torch.layers.keys import TorchKeys
from hlo2graph.backends.torch.layers.structure import Path, Structure, distinct
from hlo2graph.backends.torch.layers.uses import MODULES, Use, Uses
from hlo2graph.backends.torch.naming.parameters import dotted, outermost, scopes
from hlo2graph.backends.torch.python.names import snake_case
from hlo2graph.graph import Value

Paths: TypeAlias = dict[Use | Value, Path]  # of the layers, and of the weights outside layers

_POSITIONAL = re.compile(
    r"((arg|args|arg_tuple|p|params?|parameter|weights?|input|variable|constant)[\W_\d]*)+", re.I
)
_COLLECTIONS = {"params", "batch_stats", "variables", "state", "weights"}
_ROLES = {"kernel", "weight", "w", "W", "embedding", "embeddings", "scale", "gamma", "g"}
_NUMBERED = re.compile(r"(.*?[A-Za-z])[_-]?([0-9]{1,9})?")


def find(uses: Uses, keys: TorchKeys | None) -> Paths:
    if keys:
        paths: Paths = {x: name.split(".") for x, name in keys.names.items()}
        layers = [(use, use.layer) for use in uses.all if use.layer]
        return paths | {use: keys.key(layer, "weight").split(".")[:-1] for use, layer in layers}
    if not uses.all:
        return {}
    named = [x for x in uses.stored if x.name]
    has_names = uses.is_named and not all(_POSITIONAL.fullmatch(x.name) for x in named)
    given = _listed(_by_names(uses, named) if has_names else _by_scopes(uses))
    if any(len(path) > 1 + isinstance(item, Value) for item, path in given.items()):
        return given
    # Layers that all lie in the model itself may still repeat.
    structure = Structure(uses)
    found = {use: path for use, path in structure.paths.items() if use in structure.repeated}
    return given | _with_weights(found if given else structure.paths)


def _with_weights(modules: dict[Use, Path]) -> Paths:
    """The weights of a use that is no layer lie in its module, or if it is a lone tensor are it."""
    paths: Paths = {}
    for use, path in modules.items():
        if use.layer:
            paths[use] = path
        for i, x in enumerate(sorted(use.weights, key=lambda x: -x.rank)):
            is_module = use.kind in MODULES and x.const is not None
            paths[x] = [*path, "bias" if i and x.rank == 1 else "weight"] if is_module else path
    return paths


def _by_names(uses: Uses, named: list[Value]) -> Paths:
    parts = {x: dotted(x.name).removesuffix(".value").split(".") for x in named}
    _strip_roots(parts.values())
    sizes = Counter(tuple(path[:depth]) for path in parts.values() for depth in range(len(path)))
    paths: Paths = dict(parts.items())
    for use in uses.all:
        if use.layer:
            *group, leaf = parts[use.sources[0]]
            own = sum(parts.get(x, [])[:-1] == group for x in use.sources)
            is_alone = bool(group) and sizes[tuple(group)] == own
            name = use.kind if leaf in _ROLES and (group or own > 1) else leaf
            paths[use] = group if is_alone and (own > 1 or leaf in _ROLES) else [*group, name]
    owned = {x for use in uses.all if use.layer for x in use.sources}
    return {item: path for item, path in paths.items() if item not in owned}


def _strip_roots(paths: Collection[Path]) -> None:
    """Drop the argument that holds all weights, and Flax's collections, which split a layer."""

    def can_lose_one() -> bool:
        return all(len(path) > 1 and not path[1].isdigit() for path in paths)

    if can_lose_one() and len({path[0] for path in paths}) == 1:
        for path in paths:
            del path[0]
    while can_lose_one() and all(path[0] in _COLLECTIONS for path in paths):
        for path in paths:
            del path[0]


def _by_scopes(uses: Uses) -> Paths:
    """Nothing, unless the scopes tell the layers apart: the trips of a scan have the same ones."""
    found = {use: scopes(use.node) for use in uses.all}
    start = outermost(list(found.values()))
    found = {use: path[start:] for use, path in found.items()}
    main = [use for use in found if use.kind in MODULES]
    counts = Counter(tuple(found[use]) for use in main)
    is_numbered = any(part[-1].isdigit() for path in counts for part in path)
    is_telling = is_numbered or 4 * len(counts) > 3 * len(main)
    if not any(counts) or not is_telling or len({use.node.origin for use in main}) < len(main):
        return {}
    inner = {tuple(path[:depth]) for path in counts for depth in range(len(path))}
    for use, path in found.items():
        is_whole = use.kind in MODULES and counts[*path,] == 1 and tuple(path) not in inner
        if not (path and is_whole):
            path.append(use.kind)
    return _with_weights(distinct(found))


def _listed(paths: Paths) -> Paths:
    """The modules `block_0` and `block_1` become the list `blocks`."""
    contents: Counter[tuple[str, ...]] = Counter()
    for path in paths.values():
        contents.update(tuple(path[:depth]) for depth in range(1, len(path) + 1))
    layers = {tuple(path) for item, path in paths.items() if isinstance(item, Use)}
    deep = {tuple(path[:depth]) for path in layers for depth in range(len(path))}
    deep |= {tuple(path[:depth]) for path in paths.values() for depth in range(len(path) - 1)}
    families: dict[tuple[str, ...], list[tuple[int, tuple[str, ...]]]] = defaultdict(list)
    for group in contents:
        if found := _NUMBERED.fullmatch(group[-1]):
            is_block = contents[group] > 2 or (group in deep and contents[group] > 1)
            if is_block or (group in layers and found[1] in ("layer", "layers")):
                families[*group[:-1], _plural(found[1])].append((int(found[2] or -1), group))
    renamed = {
        group: [name[-1], str(i)]
        for name, family in families.items()
        if len(family) > 1 and name not in contents
        for i, (_, group) in enumerate(sorted(family))
    }
    return {
        item: [new for i, x in enumerate(path) for new in renamed.get(tuple(path[: i + 1]), [x])]
        for item, path in paths.items()
    }


def _plural(word: str) -> str:
    return snake_case(word) + "s" * (len(word) > 1 and not word.endswith("s"))
