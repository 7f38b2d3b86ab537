"""A converted module is an ordinary one: it trains, moves between devices, and exports."""

import jax
import numpy as np
import pytest
import torch

import hlo2graph
from tests.backends.torch.programs import NETWORKS, bound, by_name, normal
from tests.support import assert_same


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_step_of_sgd_matches_jax_grad(name, optimize):
    function, params, x = NETWORKS[name]
    gradients = by_name(jax.jit(jax.grad(lambda p: (function(p, x) ** 2).mean()))(params))

    model = hlo2graph.convert(bound(name), to="torch", optimize=optimize)
    (model(torch.from_numpy(x)) ** 2).mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()

    trained = dict(model.named_parameters())
    assert trained.keys() == gradients.keys()
    for key, before in by_name(params).items():
        want = np.asarray(gradients[key])
        assert np.abs(want).max() > 0
        got = [trained[key].grad.numpy(), trained[key].detach().numpy()]
        assert_same(got, [want, before - np.float32(0.1) * want], atol=1e-4 * np.abs(want).max())


@pytest.mark.parametrize("layers", [False, True])
def test_nothing_trains_but_the_weights_that_have_names(layers):
    kernel, table, x = normal(30, 30), normal(4, 30), normal(4, 30, seed=1)
    module = hlo2graph.from_jax(lambda w, x: (x * table) @ w @ kernel, normal(30, 30, seed=1), x)
    model = hlo2graph.convert(module, to="torch", weights={"w": kernel.T}, layers=layers)
    assert [name.partition(".")[0] for name, _ in model.named_parameters()] == ["w"]
    assert len(list(model.buffers())) == 2


def test_training_leaves_the_source_alone():
    _, params, _ = NETWORKS["rnn"]
    before = params["cell"]["kernel"].copy()
    with torch.no_grad():
        hlo2graph.convert(bound("rnn"), to="torch").params.cell.kernel.zero_()
    np.testing.assert_array_equal(params["cell"]["kernel"], before)


def test_weights_that_a_function_closes_over_are_parameters():
    kernel, x = normal(20, 30), normal(4, 20)

    def loss(kernel, x):
        with jax.named_scope("model"), jax.named_scope("dense"):
            return jax.numpy.tanh(x @ kernel).sum()

    model = hlo2graph.convert(hlo2graph.from_jax(lambda x: loss(kernel, x), x), to="torch")
    model(torch.from_numpy(x)).backward()
    assert_same([model.dense.weight.grad.numpy()], [np.asarray(jax.grad(loss)(kernel, x))])


def test_only_the_update_that_wins_has_a_gradient(write):
    rows, updates = np.array([1, 1, 0], np.int32), torch.ones(3, 2, requires_grad=True)
    written = write(lambda x, i, u: x.at[i].set(u), normal(4, 2), rows, normal(3, 2))
    written.load()(torch.zeros(4, 2), torch.from_numpy(rows), updates).sum().backward()
    assert updates.grad[:, 0].tolist() == [0, 1, 1]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", ["cnn", "transformer"])
def test_runs_on_the_device_of_its_parameters(name, optimize, write):
    function, params, x = NETWORKS[name]
    y = write(bound(name), optimize=optimize).load("meta")(torch.from_numpy(x).to("meta"))
    assert (y.device.type, y.shape) == ("meta", jax.eval_shape(function, params, x).shape)


@pytest.mark.parametrize("name", ["rnn", "cached"])
def test_a_counted_loop_reads_nothing_back_from_the_device(name, write):
    function, params, x = NETWORKS[name]
    y = write(bound(name)).load().to("meta")(torch.from_numpy(x).to("meta"))
    assert (y.device.type, y.shape) == ("meta", jax.eval_shape(function, params, x).shape)


def test_an_index_in_a_tensor_stays_on_its_device(write):
    def shift(x, i):
        return jax.lax.dynamic_update_slice(x, jax.lax.dynamic_slice(x, (i, i), (2, 2)), (0, i))

    model = write(shift, normal(4, 4), np.int32(1)).load("meta")
    assert model(torch.empty(4, 4, device="meta"), torch.tensor(1).int().to("meta")).is_meta


def test_a_model_without_inputs_or_weights_has_a_device(write):
    written = write(lambda: jax.numpy.zeros((300, 300)))
    assert written.load("meta")().is_meta


@pytest.mark.parametrize("name", NETWORKS)
def test_goes_through_torch_export(name, write):
    function, params, x = NETWORKS[name]
    exported = torch.export.export(write(bound(name)).load(), (torch.from_numpy(x),))
    got = exported.module()(torch.from_numpy(x)).detach().numpy()
    assert_same([got], [np.asarray(jax.jit(function)(params, x))], atol=1e-4)


def test_dimensions_stay_dynamic_through_torch_export(write):
    function, params, tokens = NETWORKS["transformer"]
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, length"), np.int32)
    written = write(bound("transformer", spec))
    assert "batch, length = tokens.shape" in written.forward

    dynamic = [{0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}]
    exported = torch.export.export(
        written.load(), (torch.from_numpy(tokens),), None, dynamic_shapes=dynamic
    )
    longer = np.tile(tokens, (2, 3))
    got = exported.module()(torch.from_numpy(longer)).detach().numpy()
    assert_same([got], [np.asarray(jax.jit(function)(params, longer))], atol=1e-4)
