"""Names that TensorFlow accepts."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable

from hlo2graph.names import Namespace


def node_name(name: str) -> str:
    """`params['dense']['kernel']` becomes `params/dense/kernel`."""
    return "/".join(re.findall(r"[A-Za-z0-9][\w.-]*", name, re.ASCII)) or "value"


def boundary_names(names: Iterable[str]) -> list[str]:
    """Distinct names that serve both for nodes and for keyword arguments."""
    return unique(map(_identifier, names))


def unique(names: Iterable[str]) -> list[str]:
    """The names, with a number after each that repeats one. To TensorFlow, `X` repeats `x`."""
    return list(map(Namespace(key=str.lower).claim, names))


def _identifier(name: str) -> str:
    name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    return (
        name
        if name[:1].isalpha() and not keyword.iskeyword(name) and name != "self"
        else f"x_{name}"
    )
