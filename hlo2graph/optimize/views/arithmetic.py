"""A product and a sum as flat lists, in whatever order and brackets they are written.

Only numbers are combined, and only moderate ones. Arrays never cancel and a root is never opened,
since `x / x` is not 1, nor `sqrt(x * x)` x. A value that something else reads stays whole.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from numpy.polynomial import Polynomial

from hlo2graph import graph as g
from hlo2graph.graph import Value
from hlo2graph.optimize.driver import gave_up
from hlo2graph.optimize.matching import is_close, is_moderate, number
from hlo2graph.optimize.views.axes import View

_MOST_STEPS = 24  # twice the longest product of a layer, the cubic inside Gelu with its scales
# A cubic in Horner's form nests three sums, and the blend of a GRU as many steps.
_DEEPEST_POLYNOMIAL = 4
_POWERS = {"Mul": (1, 1), "Div": (1, -1), "Reciprocal": (-1,), "Neg": (1,)}
_ROOTS = {"Sqrt": 0.5, "Rsqrt": -0.5}
_SIGNS = {"Add": (1, 1), "Sub": (1, -1)}


@dataclass
class Product:
    """`number` times each view to its power, which is 1, -1, 0.5 or -0.5. A square is two."""

    number: float
    factors: list[tuple[View, float]]

    def each(self, power: float = 1) -> Iterator[tuple[View, Product]]:
        """Each factor with this power, and the product of the others."""
        for i, (x, own) in enumerate(self.factors):
            if own == power:
                yield x, Product(self.number, self.factors[:i] + self.factors[i + 1 :])

    @property
    def views(self) -> list[View]:
        return [x for x, _ in self.factors]

    @property
    def lone(self) -> View | None:
        """`x`, if this is `number * x`."""
        return next((x for x, rest in self.each() if not rest.factors), None)

    def is_of(self, wanted: float, *views: View) -> bool:
        """Whether this is `wanted` times these views."""
        same = self.factors == [(x, 1) for x in views]
        return same and is_close(self.number, wanted, views[0].source)

    def times(self, y: Value, factor: float = 1) -> Value | None:
        """`y * factor` times this, unless there are two arrays, whose order may overflow."""
        factor *= self.number
        if [power for _, power in self.factors] not in ([], [1]) or not is_moderate(factor, y):
            return None
        operands: list[Value | float] = [g.cast(x.value(), y.dtype) for x in self.views]
        if not is_close(factor, 1, y):
            operands.insert(0 if abs(factor) < 1 else 1, factor)  # what shrinks goes first
        for operand in operands:
            y = y * operand
        return y


@dataclass
class Sum:
    """`number` plus the terms."""

    number: float
    terms: list[Product]

    def each(self, factor: float) -> Iterator[tuple[View, list[Product]]]:
        """Each view of which `factor` times is a term, and the other terms."""
        for i, term in enumerate(self.terms):
            if (x := term.lone) and term.is_of(factor, x):
                yield x, self.terms[:i] + self.terms[i + 1 :]


def product(y: View, *, open_broadcasts: bool = False) -> Product:
    """`open_broadcasts` also opens a factor that something else reads, if it is a small one."""
    found, stack = Product(1, []), [(y, 1)]
    for _ in range(_MOST_STEPS):
        x, power = stack.pop()
        is_open = x is y or x.is_private or (open_broadcasts and x.constant_axes)
        op = x.op if is_open else ""
        exponent = number(x.inputs[1]) if op == "Pow" else _ROOTS.get(op)
        if (value := number(x)) and is_moderate(value, x.source):
            found.number *= value**power
        elif op in _POWERS:
            found.number *= -1 if op == "Neg" else 1
            stack += [(z, power * own) for z, own in zip(x.inputs, _POWERS[op], strict=True)][::-1]
        elif exponent in (-1, 2, 3):
            stack += [(x.inputs[0], power if exponent > 0 else -power)] * int(abs(exponent))
        elif exponent in (0.5, -0.5):
            found.factors.append((x.inputs[0], power * exponent))
        else:
            found.factors.append((x, power))
        if not is_moderate(found.number, x.source):
            break
        if not stack:
            return found
    else:
        gave_up(y.source, "factors", _MOST_STEPS)
    return Product(1, [(y, 1)])


def summed(y: View) -> Sum:
    """Numbers are multiplied in. Only one is added: `x + 1e8 - 1e8` is not x."""
    found, stack = Sum(0, []), [(y, 1.0)]
    for _ in range(_MOST_STEPS):
        x, factor = stack.pop()
        term = product(x) if x is y or x.is_private else Product(1, [(x, 1)])
        term.number *= factor
        inner = term.lone
        if not is_moderate(term.number, x.source):
            break
        if (value := number(x)) is not None and not found.number:
            found.number = value * factor
        elif inner and inner.op in _SIGNS and (inner is y or inner.is_private):
            pairs = zip(inner.inputs, _SIGNS[inner.op], strict=True)
            stack += [(z, sign * term.number) for z, sign in pairs][::-1]
        else:
            found.terms.append(term)
        if not stack:
            return found
    else:
        gave_up(y.source, "terms", _MOST_STEPS)
    return Sum(0, [Product(1, [(y, 1)])])


def is_polynomial(y: View, x: View, *coefficients: float) -> bool:
    """Whether `y` is the polynomial in `x` with these coefficients, the constant first."""
    found = _polynomial(y, x, _DEEPEST_POLYNOMIAL)
    if found is None or len(found.coef) != len(coefficients):
        return False
    pairs = zip(found.coef.astype(float), coefficients, strict=True)
    return all(is_close(a, b, x.source) for a, b in pairs)


def _polynomial(y: View, x: View, depth: int) -> Polynomial | None:
    if y == x:
        return Polynomial([0, 1])
    if depth == 0:
        return gave_up(y.source, "nested sums", _DEEPEST_POLYNOMIAL)
    whole = summed(y)
    total = Polynomial([whole.number])
    for term in whole.terms:
        part = Polynomial([term.number])
        for z, power in term.factors:
            if z == y or power != 1 or (inner := _polynomial(z, x, depth - 1)) is None:
                return None
            part *= inner
        total += part
    return total


def monomial(*factors: View) -> frozenset[View]:
    return frozenset(factors)


def multiplied_out(y: View, depth: int = _DEEPEST_POLYNOMIAL) -> dict[frozenset[View], float]:
    """The number before each `monomial`, whoever else reads the steps. A square stays whole."""
    if (value := number(y)) is not None:
        return {monomial(): value}
    if depth == 0 or y.op not in ("Mul", *_SIGNS):
        return {monomial(y): 1}
    left, right = (multiplied_out(x, depth - 1).items() for x in y.inputs)
    if y.op != "Mul":
        terms = [*left, *((b, _SIGNS[y.op][1] * n) for b, n in right)]
    elif any(a & b for a, _ in left for b, _ in right):
        return {monomial(y): 1}
    else:
        terms = [(a | b, m * n) for a, m in left for b, n in right]
    total: dict[frozenset[View], float] = defaultdict(float)
    for factors, value in terms:
        total[factors] += value
    return dict(total)
