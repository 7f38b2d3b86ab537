"""Sizes: ints, or polynomials in quantities that are known only at run time.

Arithmetic brings a size to a normal form, so `==` tells that two sizes are provably equal. `!=`
tells only that they are not provably so. Each backend computes a size where it first needs it.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

_SERIALS = itertools.count(1)


@dataclass(frozen=True, slots=True, repr=False)
class Var:
    """A run-time integer: a dimension of an input or of a loop's or branch's value, or a `Bind`."""

    name: str  # empty unless it is a dimension of the model's inputs
    serial: int = 0
    signed: bool = False  # whether it may be negative

    def __repr__(self) -> str:
        return self.name or f"size{self.serial:06}"


@dataclass(frozen=True, slots=True)
class Call:
    function: Literal["floordiv", "max", "min"]
    left: Size
    right: Size

    def __str__(self) -> str:
        return f"{self.function}({self.left}, {self.right})"


Atom: TypeAlias = Var | Call
Monomial: TypeAlias = tuple[Atom, ...]


@dataclass(frozen=True, slots=True, repr=False)
class Expr:
    """A sum of terms, each a product of atoms with a coefficient. It is never a mere constant."""

    terms: tuple[tuple[Monomial, int], ...]

    @property
    def var(self) -> Var | None:
        """The variable, if this is nothing but one."""
        match self.terms:
            case [([Var() as var], 1)]:
                return var
        return None

    def __add__(self, other: Size) -> Size:
        return sum_of((self, other)) if isinstance(other, int | Expr) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Expr):
            return NotImplemented
        if other == 1:
            return self
        total: Counter[Monomial] = Counter()
        for (left, a), (right, b) in itertools.product(self.terms, _terms(other).items()):
            total[tuple(sorted(left + right, key=str))] += a * b
        return _normal(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if isinstance(other, int | Expr) else NotImplemented

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floordiv(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - other * (self // other)

    def __rmod__(self, other: Size) -> Size:
        return other - self * (other // self)

    def __repr__(self) -> str:
        products = [
            "*".join(map(str, atoms if factor == 1 and atoms else (factor, *atoms)))
            for atoms, factor in self.terms
        ]
        return " + ".join(products).replace("+ -", "- ")


Size: TypeAlias = int | Expr
Sizes: TypeAlias = tuple[Size, ...]
Ints: TypeAlias = tuple[int, ...]


def named(name: str) -> Expr:
    return _of(Var(name))


def fresh(*, signed: bool = False) -> Expr:
    return _of(Var("", next(_SERIALS), signed))


def is_static(sizes: Sizes) -> bool:
    return all(type(size) is int for size in sizes)


def static(sizes: Sizes) -> tuple[int, ...]:
    """The same sizes, which must be ints."""
    ints = tuple(size for size in sizes if isinstance(size, int))
    if len(ints) < len(sizes):
        raise ValueError("a size that must be static is dynamic")
    return ints


def product(sizes: Sizes | list[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def sum_of(sizes: Iterable[Size]) -> Size:
    """As `sum`, which would bring each partial sum to the normal form."""
    terms: Counter[Monomial] = Counter()
    for size in sizes:
        terms.update(_terms(size))
    return _normal(terms)


def exact_quotient(top: Size, bottom: Size) -> Size | None:
    """`top / bottom`, if that provably leaves no remainder."""
    if isinstance(bottom, int):
        return top // bottom if bottom and top % bottom == 0 else None
    whole: Size = 0
    while isinstance(top, Expr):  # long division
        (atoms, a), (divisors, b) = top.terms[0], bottom.terms[0]
        if Counter(divisors) - Counter(atoms) or a % b:
            return None
        term = product([a // b, *map(_of, (Counter(atoms) - Counter(divisors)).elements())])
        whole, top = whole + term, top - term * bottom
    return None if top else whole


def reshape_runs(before: Sizes, after: Sizes) -> list[tuple[list[int], list[int]]] | None:
    """The shortest runs of axes that a reshape turns into each other. None holds a size 1."""
    if 0 in before or 0 in after:
        return None
    axes = [[i for i, size in enumerate(shape) if size != 1] for shape in (before, after)]
    left, right = (
        list(itertools.accumulate((shape[i] for i in some), operator.mul))
        for shape, some in zip((before, after), axes, strict=True)
    )
    if left[-1:] != right[-1:]:
        return None
    cuts = [(0, 0)] + [(i + 1, right.index(n) + 1) for i, n in enumerate(left) if n in right]
    return [(axes[0][a:c], axes[1][b:d]) for (a, b), (c, d) in itertools.pairwise(cuts)]


def never_negative(size: Size) -> bool:
    return all(
        factor >= 0 and all(map(_atom_never_negative, atoms))
        for atoms, factor in _terms(size).items()
    )


def less(a: Size, b: Size) -> bool | None:
    """Whether `a < b`, or None if only a run can tell."""
    return True if never_negative(b - a - 1) else False if never_negative(a - b) else None


def equal(a: Size, b: Size) -> bool | None:
    return True if a == b else False if less(a, b) or less(b, a) else None


def maximum(a: Size, b: Size) -> Size:
    if never_negative(a - b):
        return a
    return b if never_negative(b - a) else _of(Call("max", *sorted((a, b), key=str)))


def minimum(a: Size, b: Size) -> Size:
    if never_negative(a - b):
        return b
    return a if never_negative(b - a) else _of(Call("min", *sorted((a, b), key=str)))


def positive_part(size: Size) -> Size:
    """`max(size, 0)`, where each dimension of the model's inputs is taken to be at least 1."""
    if _lowest(size) >= 0:
        return size
    return 0 if _lowest(-size) >= 0 else maximum(size, 0)


def _lowest(size: Size) -> float:
    total = 0.0
    for atoms, factor in _terms(size).items():
        ends = [_lowest_atom(atom) for atom in atoms]
        if atoms and (factor < 0 or (len(atoms) > 1 and min(ends) < 0)):
            return -math.inf
        total += factor * math.prod(ends)
    return total


def _lowest_atom(atom: Atom) -> float:
    if isinstance(atom, Var):
        return -math.inf if atom.signed else int(bool(atom.name))
    left, right = _lowest(atom.left), _lowest(atom.right)
    if atom.function != "floordiv":
        return max(left, right) if atom.function == "max" else min(left, right)
    if isinstance(atom.right, int) and right > 0 and left > -math.inf:
        return left // right
    return 0 if min(left, right) >= 0 else -math.inf


def variables(tree: Any) -> Iterator[Var]:
    """The variables in a size, or in nested tuples that hold sizes among other things."""
    if isinstance(tree, tuple):
        for item in tree:
            if type(item) is not int:
                yield from variables(item)
    elif isinstance(tree, Expr):
        yield from variables(tree.terms)
    elif isinstance(tree, Call):
        yield from variables((tree.left, tree.right))
    elif isinstance(tree, Var):
        yield tree


def label(size: Size) -> str | None:
    """A size as text, if it depends on nothing but the dimensions of the model's inputs."""
    return str(size) if all(var.name for var in variables(size)) else None


def last_step(size: Expr) -> Var | tuple[str, Sizes]:
    """How a backend computes a size: it is a variable, or a function folded over simpler sizes.

    The function is add, sub, mul, floordiv, mod, max or min, as Python means them.
    """
    match size.terms:
        case [([atom], 1)]:
            return atom if isinstance(atom, Var) else (atom.function, (atom.left, atom.right))
        case [(atoms, factor)]:
            return "mul", (*[factor] * (factor != 1), *map(_of, atoms))
    for atoms, _ in size.terms:
        match atoms:
            case [Call("floordiv", top, int(bottom))] if size == top % bottom:
                return "mod", (top, bottom)
    added = {atoms: factor for atoms, factor in size.terms if factor > 0} or dict(size.terms[:1])
    if taken := [_normal({atoms: -factor}) for atoms, factor in size.terms if atoms not in added]:
        return "sub", (_normal(added), *taken)
    return "add", tuple(_normal({atoms: factor}) for atoms, factor in size.terms)


def _of(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


def _terms(size: Size) -> dict[Monomial, int]:
    return dict(size.terms) if isinstance(size, Expr) else {(): size}


def _normal(terms: Mapping[Monomial, int]) -> Size:
    kept = [(atoms, factor) for atoms, factor in terms.items() if factor]
    if not any(atoms for atoms, _ in kept):
        return terms.get((), 0)
    return Expr(tuple(sorted(kept, key=lambda term: (-len(term[0]), [*map(str, term[0])]))))


def _atom_never_negative(atom: Atom) -> bool:
    if isinstance(atom, Var):
        return not atom.signed
    sides = never_negative(atom.left), never_negative(atom.right)
    return any(sides) if atom.function == "max" else all(sides)


def _floordiv(top: Size, bottom: Size) -> Size:
    if isinstance(bottom, Expr):
        return _of(Call("floordiv", top, bottom))
    whole = _normal({atoms: factor // bottom for atoms, factor in _terms(top).items()})
    rest = top - whole * bottom
    return whole + (
        rest // bottom if isinstance(rest, int) else _of(Call("floordiv", rest, bottom))
    )
