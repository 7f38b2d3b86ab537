"""Programs for several devices, against what JAX or XLA gives on as many CPU devices."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax

import hlo2graph
from hlo2graph import ConversionError, ConversionWarning
from hlo2graph.parity import oracle, runners
from hlo2graph.xla import private
from tests.support import assert_matches_xla, assert_same, collective_program, op_counts

X = np.random.default_rng(0).normal(size=(16, 8)).astype("f")
FORMS = ("stablehlo", "hlo", "partitioned", "export")
BOTH = P(("a", "b"))


def mesh(a=2, b=4):
    devices = private.cpu_client(a * b).devices()
    return jax.sharding.Mesh(np.reshape(devices, (a, b)), ("a", "b"))


def on_each(body, takes=BOTH, gives=BOTH, **options):
    options = {"mesh": mesh(), "check_vma": False, **options}
    return jax.shard_map(body, in_specs=takes, out_specs=gives, **options)


def written(function, x, form):
    """The program in that form, and what JAX gives."""
    jitted = jax.jit(function, in_shardings=jax.NamedSharding(mesh(), P("a")))
    lowered = jitted.lower(x)
    compiled = lowered.compile()
    expected = list(map(np.asarray, jax.tree.leaves(compiled(x))))
    if form == "export":
        return bytes(jax.export.export(jitted)(x).serialize()), expected
    if form == "stablehlo":
        return lowered.as_text(), expected
    hlo = (
        lowered.compiler_ir("hlo")
        if form == "hlo"
        else compiled.runtime_executable().hlo_modules()[0]
    )
    return hlo.as_serialized_hlo_module_proto(), expected


def assert_as_on_the_mesh(function, form, judged=False):
    source, expected = written(function, X, form)
    module = hlo2graph.load(source)
    model = hlo2graph.convert(module)
    assert_same(runners.load(model)([X]), expected, rtol=1e-4, atol=1e-4)
    if judged:
        assert_same(oracle.run(module, [X]), expected, rtol=1e-4, atol=1e-4)
    return model


def number():
    return lax.axis_index(("a", "b"))


def ring(x, axes, random):
    def pass_on(y, _):
        return lax.ppermute(y, "b", [(i, (i + 1) % 4) for i in range(4)]) + x, y.sum()

    y, totals = lax.scan(pass_on, x, length=3)
    return y + totals.mean() / 16


def own_branch(x, axes, random):
    """The devices of a group along "b" take the same branch, so they may talk there."""
    branches = [lambda y: lax.pmean(y, "b"), jnp.cos]
    return lax.switch(
        number() % 3,
        [jnp.sin, jnp.tanh, lambda y: -y],
        lax.switch(lax.axis_index("a"), branches, x),
    )


def own_trips(x, axes, random):
    y = lax.fori_loop(0, lax.axis_index("a") + 1, lambda i, y: lax.pmean(y, "b") + x * i, x)
    return lax.fori_loop(0, number() % 3, lambda i, y: jnp.sin(y), y)


def scrambled(x, axes, random):
    pairs = list(zip(random.permutation(8).tolist(), random.permutation(8).tolist(), strict=True))
    return lax.ppermute(x, ("a", "b"), pairs[:6])


def odd_groups(x, axes, random):
    groups = random.permutation(8).reshape(4, 2).tolist()
    return x + lax.all_gather(x, ("a", "b"), axis_index_groups=groups)[1] / 2


def exchanged(x, axes, random):
    return lax.all_to_all(x, axes, 1, 0, tiled=True).reshape(x.shape)


def scattered(x, axes, random):
    y = lax.psum_scatter(x, axes, scatter_dimension=1, tiled=True) * number() / 16
    return lax.all_gather(y, axes, axis=int(random.integers(2)), tiled=True).reshape(x.shape)


def extremes(x, axes, random):
    return lax.pmax(x, axes) + lax.pmin(x + number(), axes) - lax.psum(x > 0, axes)


def own_window(x, axes, random):
    return lax.dynamic_update_slice(
        x, lax.dynamic_slice(x, (1, number()), (1, 3)), (0, 7 - number())
    )


def own_kernel(x, axes, random):
    return lax.conv(x[None], jnp.stack([x[:, :3]] * 2), (1,), "SAME")[0] / 4


def own_noise(x, axes, random):
    key = jax.random.fold_in(
        jax.random.key(0, impl=("threefry2x32", "rbg")[random.integers(2)]), number()
    )
    return x + jax.random.uniform(key, x.shape)


STEPS = [ring, own_branch, own_trips, scrambled, odd_groups, exchanged, scattered, extremes]
STEPS += [own_window, own_kernel, own_noise]


def program(seed, steps):
    def body(x):
        random = np.random.default_rng(seed)
        for step in steps:
            x = step(x, [("a",), ("b",), ("b", "a")][random.integers(3)], random)
        return x

    return on_each(body, P(("b", "a")) if seed % 2 else BOTH, P("b", "a") if seed % 3 else BOTH)


@pytest.mark.parametrize("seed", range(len(STEPS)), ids=lambda seed: STEPS[seed].__name__)
def test_each_step(seed):
    assert_as_on_the_mesh(program(seed, [STEPS[seed]]), FORMS[seed % 4])


def check_random(seed):
    steps = np.random.default_rng(seed).choice(STEPS, 3)
    assert_as_on_the_mesh(program(seed, steps), FORMS[seed % 4], judged=True)


@pytest.mark.parametrize("seed", [1, 2])
def test_random_programs_convert_and_are_judged(seed):
    check_random(seed)


@pytest.mark.external
def test_many_random_programs():
    for seed in range(100, 300):
        check_random(seed)


def hinted(x):
    y = lax.with_sharding_constraint(x @ X.T, jax.NamedSharding(mesh(), P("b", "a")))
    return jnp.sort(y, 0), y.argmax(1)


@pytest.mark.parametrize("form", FORMS)
def test_hints(form):
    assert_as_on_the_mesh(hinted, form, judged=True)


@pytest.mark.parametrize("form", FORMS[:2])
def test_manual_axes_one_inside_the_other(form):
    def outer(x):
        inner = jax.shard_map(
            lambda y: y * lax.psum(y, "b"),
            in_specs=P(None, "b"),
            out_specs=P(None, "b"),
            axis_names={"b"},
        )
        return inner(x) - lax.pmean(x.sum(), "a")

    assert_as_on_the_mesh(on_each(outer, P("a"), P("a"), axis_names={"a"}, check_vma=True), form)


@pytest.mark.parametrize("form", FORMS[:2])
def test_gspmd(form):
    usual = jax.config.jax_use_shardy_partitioner
    jax.config.update("jax_use_shardy_partitioner", False)
    try:
        assert_as_on_the_mesh(program(1, [scattered, own_branch]), form, judged=True)
    finally:
        jax.config.update("jax_use_shardy_partitioner", usual)


@pytest.mark.parametrize("form", ["stablehlo", "hlo"])
@pytest.mark.filterwarnings("ignore::hlo2graph.ConversionWarning")
def test_pmap(form):
    def step(x):
        return lax.ppermute(x, "i", [(i, (i + 1) % 4) for i in range(4)]) - lax.pmean(x, "i")

    mapped, x = jax.pmap(step, "i", devices=private.cpu_client(4).devices()), X.reshape(4, 4, 8)
    lowered = mapped.lower(x)
    hlo = lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
    model = hlo2graph.convert(hlo if form == "hlo" else lowered.as_text())
    assert_same(runners.load(model)([x]), [np.asarray(mapped(x))])


def test_the_graph_does_not_grow_with_the_devices():
    def body(x):
        y = lax.all_to_all(lax.all_gather(x, "a", tiled=True), "b", 1, 0, tiled=True)
        return lax.psum_scatter(y * number(), "a", tiled=True)

    def nodes(a, b):
        abstract = jax.sharding.AbstractMesh((a, b), ("a", "b"))
        x = jax.ShapeDtypeStruct(
            (2 * a * b, 2 * b), "f", sharding=jax.NamedSharding(abstract, BOTH)
        )
        lowered = jax.jit(on_each(body, mesh=abstract)).trace(x).lower(lowering_platforms=("cpu",))
        return op_counts(hlo2graph.convert(lowered.as_text()))

    assert nodes(2, 4) == nodes(4, 8)
    # Here the arithmetic on device numbers is not folded. Its shift has a few spellings, by size.
    assert nodes(8, 16) == nodes(32, 32)
    assert nodes(64, 128) == nodes(128, 256)


@pytest.mark.parametrize("form", FORMS[:3])
def test_a_batch_that_was_split_among_devices_is_freed(form):
    def layer(x):
        w = jnp.asarray(X[:8])
        return on_each(lambda y, v: lax.psum(y @ v, "b"), (P("a", "b"), P("b")), P("a"))(x, w)

    module = hlo2graph.load(written(layer, X, form)[0])
    module = hlo2graph.load(module, dims={f"{module.inputs[0].name}:0": "batch"})
    assert_same(runners.load(hlo2graph.convert(module))([X[:3]]), [X[:3] @ X[:8]])


def test_inspect_and_graph_show_the_mesh_and_its_bodies(command, tmp_path):
    source = tmp_path / "model.mlir"
    source.write_text(written(program(0, [extremes]), X, "stablehlo")[0])
    report = json.loads(command("inspect", source, "--json")[1])["mesh"]
    assert report["axes"] == {"a": 2, "b": 4} and report["manual_bodies"][0]["axes"] == ["a", "b"]
    assert "a=2 x b=4" in command("inspect", source)[1]
    command("graph", source, "-o", tmp_path / "model.dot")
    assert "on each device" in (tmp_path / "model.dot").read_text()


def text(header, *lines):
    return collective_program("f32[4,2]", *lines, header=header)


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("replica_count=4", "f32[4,2] all-reduce(x), replica_groups={{0,3},{2,1}}, to_apply=add"),
        ("replica_count=4", "f32[4,8] all-gather(x), replica_groups={}, dimensions={1}"),
        ("replica_count=4", "f32[4,2] all-to-all(x), replica_groups={{3,0,2,1}}, dimensions={0}"),
        ("replica_count=2", "u32[] replica-id()"),
        ("num_partitions=2", "u32[] partition-id()"),
        (
            "num_partitions=2",
            "f32[4,2] all-reduce(x), replica_groups={{0}}, channel_id=1, to_apply=add",
        ),
        (
            "num_partitions=8",
            "f32[16,2] all-gather(x), replica_groups=mesh['a'=2,'b'=4] {'b':(2)2,'a'}, "
            "channel_id=1, use_global_device_ids=true, dimensions={0}",
        ),
    ],
)
def test_shards_that_the_file_does_not_combine_get_a_leading_axis(header, line):
    with pytest.warns(ConversionWarning, match="arg0, out0 combine: each gets a leading axis"):
        assert_matches_xla(text(header, f"ROOT y = {line}"))


@pytest.mark.parametrize(
    ("settings", "groups"),
    [
        ("replica_groups={{0,1}}", [[0, 2], [1, 3]]),
        ("replica_groups={{0},{1}}, channel_id=1", [[0, 1], [2, 3]]),
        (
            "replica_groups={{0,3},{2,1}}, channel_id=1, use_global_device_ids=true",
            [[0, 3], [1, 2]],
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::hlo2graph.ConversionWarning")
def test_groups_among_replicas_and_partitions_are_as_stablehlo_specifies(settings, groups):
    line = f"ROOT y = f32[4,2] all-reduce(x), {settings}, to_apply=add"
    model = hlo2graph.convert(
        text("replica_count=2, num_partitions=2", line).replace("main", "main_spmd")
    )
    x = X[:4].reshape(4, 4, 2)
    expected = np.stack([x[group].sum(0) for d in range(4) for group in groups if d in group])
    assert_same(runners.load(model)([x]), [expected])


@pytest.mark.filterwarnings("ignore::hlo2graph.ConversionWarning")
def test_a_broadcast_is_as_stablehlo_specifies():
    """Each group gets its first member's value, and a device outside all groups gets zeros."""
    line = "ROOT y = f32[4,2] collective-broadcast(x), replica_groups={{2,1}}"
    model, x = hlo2graph.convert(text("replica_count=4", line)), X[:4].reshape(4, 4, 2)
    zeros = np.zeros_like(x[0])
    assert_same(runners.load(model)([x]), [np.stack([zeros, x[2], x[2], zeros])])


@pytest.mark.parametrize(
    ("name", "started", "settings"),
    [
        ("all-reduce", "f32[4,2]", "replica_groups={}, to_apply=add"),
        ("collective-permute", "(f32[4,2], f32[4,2], u32[], u32[])", "source_target_pairs={{0,1}}"),
    ],
)
@pytest.mark.filterwarnings("ignore::hlo2graph.ConversionWarning")
def test_an_asynchronous_pair_gives_what_the_plain_op_does(name, started, settings):
    plain = hlo2graph.load(text("replica_count=2", f"ROOT y = f32[4,2] {name}(x), {settings}"))
    pair = f"s = {started} {name}-start(x), {settings}", f"ROOT y = f32[4,2] {name}-done(s)"
    inputs = [X[:2].reshape(2, 4, 2)]
    model = hlo2graph.convert(text("replica_count=2", *pair))
    assert_same(runners.load(model)(inputs), oracle.run(plain, inputs))


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("{{0,1}}", "each of the 4 devices"),
        ("{{0,1},{2,9}}", "does not have"),
        ("{{0},{1,2,3}}", "differ in size"),
    ],
)
@pytest.mark.filterwarnings("ignore::hlo2graph.ConversionWarning")
def test_bad_groups_are_refused(groups, message):
    line = f"ROOT y = f32[4,2] all-reduce(x), replica_groups={groups}, to_apply=add"
    with pytest.raises(ConversionError, match=f"{message}.*\n  at    %y"):
        hlo2graph.convert(text("replica_count=4", line))
