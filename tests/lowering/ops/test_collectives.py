import jax
import numpy as np
import pytest

import hlo2graph
from hlo2graph.parity import runners
from tests.support import as_module, assert_matches_xla, assert_same, collective_program

X = np.arange(1, 7, dtype="f").reshape(3, 2)


def program(*lines):
    return collective_program("f32[3,2]", *lines)


@pytest.mark.parametrize(
    "line",
    [
        "f32[3,2] all-reduce(x), replica_groups={}, to_apply=add",
        "(f32[3,2], f32[3,2]) all-reduce(x, x), replica_groups={{0}}, to_apply=add",
        "f32[3,2] reduce-scatter(x), replica_groups={{0}}, dimensions={0}, to_apply=add",
        "f32[3,2] all-gather(x), replica_groups={{0}}, dimensions={1}",
        "f32[3,2] all-to-all(x), replica_groups={{0}}, dimensions={0}",
        "f32[3,2] collective-permute(x), source_target_pairs={{0,0}}",
        "f32[3,2] collective-permute(x), source_target_pairs={}",
        "u32[] replica-id()",
        "u32[] partition-id()",
    ],
)
def test_among_one_device(line):
    assert_matches_xla(program(f"ROOT y = {line}"), X)


@pytest.mark.parametrize(
    ("name", "started", "settings"),
    [
        ("all-reduce", "f32[3,2]", "replica_groups={}, to_apply=add"),
        ("all-gather", "(f32[3,2], f32[3,2])", "replica_groups={}, dimensions={0}"),
        ("collective-permute", "(f32[3,2], f32[3,2], u32[], u32[])", "source_target_pairs={{0,0}}"),
    ],
)
def test_asynchronous_pairs(name, started, settings):
    text = program(
        f"s = {started} {name}-start(x), {settings}", f"ROOT y = f32[3,2] {name}-done(s)"
    )
    assert_same(runners.load(hlo2graph.convert(as_module(text)))([X]), [X])


def test_ragged_all_to_all_copies_runs_of_rows():
    text = program(
        "zero = f32[] constant(0)",
        "out = f32[5,2] broadcast(zero), dimensions={}",
        "from = s32[2] constant({0, 2})",
        "sizes = s32[2] constant({2, 1})",
        "to = s32[2] constant({3, 1})",
        "ROOT y = f32[5,2] ragged-all-to-all(x, out, from, sizes, to, sizes), replica_groups={{0}}",
    )
    expected = np.array([[0, 0], X[2], [0, 0], X[0], X[1]], "f")
    assert_same(runners.load(hlo2graph.convert(as_module(text)))([X]), [expected])


def test_shard_map_on_one_device():
    def body(x):
        return jax.lax.psum(x, "i") + jax.lax.axis_index("i"), jax.lax.all_gather(x, "i")

    mesh = jax.sharding.Mesh(jax.devices()[:1], "i")
    assert_matches_xla(jax.shard_map(body, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i")), X)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["t = token[] after-all()", "ROOT y = (f32[2], token[]) infeed(t)"], "infeed.*host"),
        (
            ["t = token[] after-all()", "o = token[] outfeed(x, t)", "ROOT y = f32[3,2] abs(x)"],
            "outfeed.*host",
        ),
    ],
)
def test_the_outside_world_is_refused(lines, message):
    with pytest.raises(hlo2graph.ConversionError, match=message):
        hlo2graph.convert(as_module(program(*lines)))
