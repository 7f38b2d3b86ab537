import pytest

from hlo2graph.names import Namespace


@pytest.mark.parametrize(
    ("options", "wanted", "given"),
    [
        ({}, "x x x_2 x x_1", "x x_1 x_2 x_3 x_1_1"),
        ({"separator": ".", "reserved": ["x"]}, "x y x", "x.1 y x.2"),
        ({"first": 2}, "x x x", "x x_2 x_3"),
        ({"key": str.lower}, "x x X", "x x_1 X_2"),
    ],
)
def test_the_numbering_that_stored_models_rely_on(options, wanted, given):
    assert list(map(Namespace(**options).claim, wanted.split())) == given.split()
