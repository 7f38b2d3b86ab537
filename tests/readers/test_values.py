"""`keep_inputs=`, `random_weights=`, and the guesses at which inputs are weights."""

import dataclasses
import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlo2graph
from hlo2graph import ConversionError, ConversionWarning, from_jax, load
from hlo2graph.hlo import roles
from hlo2graph.parity import runners
from tests.support import assert_same

RNG = np.random.default_rng(0)


def normal(*dims):
    return RNG.standard_normal(dims, np.float32)


def language(table, gain, variance, first, shift, second, ids, mask):
    h = table[ids] * gain / jnp.sqrt(variance + 1e-5)
    return (jnp.tanh(h @ first + shift) * mask[..., None]) @ second


WEIGHTS = [normal(11, 16), normal(16), normal(16) ** 2, normal(16, 64), normal(64), normal(64, 5)]
DATA = [RNG.integers(0, 11, (2, 3), np.int32), np.ones((2, 3), np.float32)]


def nameless(fn, *args):
    return load(jax.jit(fn).lower(*args).as_text())


def data_places(module):
    weights = roles.find(module).weights
    return [place for place, port in enumerate(module.inputs) if port not in weights]


def convolution(image, kernel, offset):
    return jax.lax.conv(image / 255, kernel, (1, 1), "SAME") + offset[:, None, None]


def scanned(stack, h):
    return jax.lax.scan(lambda h, w: (jnp.tanh(h @ w), None), h, stack)[0]


@pytest.mark.parametrize(
    ("fn", "args", "data"),
    [
        (language, [*WEIGHTS, *DATA], [6, 7]),
        (convolution, [normal(1, 2, 4, 4), normal(3, 2, 3, 3), normal(3)], [0]),
        (
            lambda a, b, c, v: b @ jnp.tanh(a @ v + c),
            [normal(4, 4), normal(4, 4), normal(4), normal(4)],
            [3],
        ),
        (scanned, [normal(3, 4, 4), normal(2, 4)], [1]),
        (
            lambda v, w, target: ((v @ w).sum(1) - target) ** 2,
            [normal(2, 4), normal(4, 3), normal(2)],
            [0, 2],
        ),
        (lambda a, b: a + b, [normal(4), normal(4)], [0, 1]),
    ],
    ids=["language", "convolution", "weights on the left", "scan", "target", "no layers"],
)
def test_weights_are_told_from_data_without_names(fn, args, data):
    assert data_places(nameless(fn, *args)) == data


def step(weights, momenta, count, rows, targets):
    def loss(weights):
        first, shift, second = weights
        return ((jnp.tanh(rows @ first + shift) @ second - targets) ** 2).mean()

    value, slopes = jax.value_and_grad(loss)(weights)
    momenta = [0.9 * m + g + 0.01 * w for m, g, w in zip(momenta, slopes, weights, strict=True)]
    return value, momenta, [w - 0.1 * m for w, m in zip(weights, momenta, strict=True)], count + 1


def test_inspect_shows_what_a_training_step_feeds_back(command, tmp_path):
    weights = [normal(4, 4), normal(4), normal(4, 4)]
    lowered = jax.jit(step).lower(weights, weights, 0, normal(4, 4), normal(4, 4))
    (tmp_path / "step.mlir").write_text(lowered.as_text())
    report = json.loads(command("inspect", tmp_path / "step.mlir", "--json")[1])
    assert [x["role"] for x in report["inputs"]] == ["weight"] * 7 + ["data"] * 2
    assert [x["input"] for x in report["feedback"]] == [f"arg{n}" for n in (3, 4, 5, 0, 1, 2, 6)]
    assert re.search(r"result\[2]\[0] .* feeds arg0", command("inspect", tmp_path / "step.mlir")[1])


def test_a_residual_layer_is_no_training_step():
    assert not roles.find(nameless(lambda h, w: h + h @ w, normal(4, 4), normal(4, 4))).feedback


def test_what_changed_between_calls_is_data():
    module = nameless(jnp.matmul, normal(4, 4), normal(4, 4))
    assert data_places(dataclasses.replace(module, changed_leaves=frozenset([1]))) == [1]


def test_all_but_the_kept_inputs_take_their_recorded_values():
    module = from_jax(
        lambda w, batch: language(*w, **batch), WEIGHTS, {"ids": DATA[0], "mask": DATA[1]}
    )
    for keep in (["batch"], ["mask", "ids"], [6, "7"]):
        kept = load(module, keep_inputs=keep, weights={"w[4]": -WEIGHTS[4]})
        assert [port.name for port in kept.inputs] == ["batch['ids']", "batch['mask']"]
    expected = language(*WEIGHTS[:4], -WEIGHTS[4], WEIGHTS[5], *DATA)
    assert_same(runners.load(hlo2graph.convert(kept))(DATA), [np.asarray(expected)], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"keep_inputs": ["arg6"], "weights": WEIGHTS[:5]}, r"no value: arg5 f32\[64,5], arg7 "),
        ({"keep_inputs": ["image"]}, "no input 'image' to keep"),
        ({"keep_inputs": ["arg0"], "weights": WEIGHTS}, "arg0 cannot be kept"),
        ({"keep_inputs": 1.5}, "list of names"),
    ],
)
def test_wrong_inputs_to_keep(options, complaint):
    with pytest.raises(ConversionError, match=complaint):
        load(nameless(language, *WEIGHTS, *DATA), **options)


def assert_suit_their_roles(table, gain, variance, first, shift, second):
    assert 0.8 < table.std() < 1.2
    assert abs(gain - 1).max() < 0.2 and variance.min() > 0.5 and abs(shift).max() < 0.2
    assert 0.8 < first.std() * 4 < 1.2 and 0.8 < second.std() * 8 < 1.2


def test_random_weights_are_seeded_and_leave_the_data():
    module = nameless(language, *WEIGHTS, *DATA)
    with pytest.warns(ConversionWarning, match="random values stand in for 6 parameters"):
        one, other = (load(module, random_weights=True) for _ in range(2))
    assert [port.name for port in one.inputs] == ["arg6", "arg7"]
    assert_suit_their_roles(*(weight.value for weight in one.weights))
    assert_same([w.value for w in one.weights], [w.value for w in other.weights], rtol=0, atol=0)
    with pytest.warns(ConversionWarning, match="for 5 parameters"):
        mixed = load(module, weights=WEIGHTS[:1], random_weights=True)
    np.testing.assert_array_equal(mixed.weights[0].value, WEIGHTS[0])


@pytest.fixture(scope="module")
def elided():
    """As a file that was printed with a limit has them."""
    lowered = jax.jit(language).lower(*WEIGHTS, *DATA)
    head, _, body = lowered.as_text().partition("func.func public @main(")
    arguments, _, body = body.partition(") -> ")
    *lost, ids, mask = arguments.split(", ")
    constants = "".join(
        f"\n{x.replace(':', ' = stablehlo.constant dense_resource<__elided__> :')}" for x in lost
    )
    body = body.replace("{\n", f"{{{constants}\n", 1)
    return load(f"{head}func.func public @main({ids}, {mask}) -> {body}")


def test_elided_constants_are_filled_only_on_request(elided):
    with pytest.warns(ConversionWarning, match="6 elided constants"):
        filled = load(elided, random_weights=True)
    values = [op.attributes["value"] for op in filled.entry.instructions[2:8]]
    assert_suit_their_roles(*values)
    model = hlo2graph.convert(filled)
    expected = language(*map(jnp.asarray, values), *DATA)
    assert_same(runners.load(model)(DATA), [np.asarray(expected)])
    assert hlo2graph.verify(filled, model, DATA)
    with pytest.raises(ConversionError, match="elided"):
        hlo2graph.convert(elided)


@pytest.mark.parametrize(
    ("to", "files"),
    [
        ("onnx", [""]),
        ("graphdef", [""]),
        ("tflite", [""]),
        ("saved-model", ["assets.extra/hlo2graph.json"]),
        ("torch", ["model.py", "weights.safetensors"]),
    ],
)
def test_each_output_says_that_its_weights_are_random(to, files, tmp_path):
    if to not in ("onnx", "torch"):
        pytest.importorskip("tensorflow")
    module = nameless(jnp.matmul, normal(2, 4), normal(4, 4))
    with pytest.warns(ConversionWarning, match="random values"):
        hlo2graph.convert(module, tmp_path / "out", to=to, random_weights=True)
    for file in files:
        assert b"random values stand in" in (tmp_path / "out" / file).read_bytes()
