import functools
import operator

import pytest

from hlo2graph.graph import sizes

b, s = sizes.named("b"), sizes.named("s")


def test_equal_sizes_have_one_form():
    assert (b + 1) * (s - 2) == s * b - 2 * b + s - 2
    assert (b + s) - s - b == 0
    assert (4 * b + 6) // 2 == 2 * b + 3
    assert (4 * b + 7) % 2 == 1


def test_a_bound_is_dropped_only_where_it_is_proved():
    assert sizes.maximum(b + 1, 0) == b + 1
    assert sizes.minimum(b, b + s) == b
    assert sizes.maximum(b - 1, 0) not in (b - 1, 0)
    assert sizes.maximum(signed := sizes.fresh(signed=True), 0) != signed


def value(size, known):
    if isinstance(size, int):
        return size
    if isinstance(step := sizes.last_step(size), sizes.Var):
        return known[step.name]
    function = {"max": max, "min": min}.get(step[0]) or getattr(operator, step[0])
    return functools.reduce(function, [value(part, known) for part in step[1]])


@pytest.mark.parametrize(
    "formula",
    [
        lambda b, s: (3 * b - 7) // 2,
        lambda b, s: (b * s - 5) % 3,
        lambda b, s: 11 // (s + 1) - b // 4,
        lambda b, s: -b * s - 2 * b * b - 1,
        lambda b, s: 3 - b + 2 * s * b - 4 * s,
    ],
)
def test_the_steps_of_a_size_compute_it_as_python_does(formula):
    for known in ({"b": x, "s": y} for x in range(6) for y in range(4)):
        assert value(formula(b, s), known) == formula(**known)
