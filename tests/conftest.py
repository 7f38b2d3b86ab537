import pytest

from hlo2graph import cli, readers
from hlo2graph.graph.checker import check
from hlo2graph.optimize import Pass


def pytest_addoption(parser):
    group = parser.getgroup("fuzzing")
    group.addoption("--fuzz", type=int, default=0, help="programs for each family, for a long run")
    group.addoption("--fuzz-seed", type=int, default=0, help="which programs they are")
    group.addoption("--fuzz-target", default="onnx", help="what to convert them to")
    parser.addoption("--without", metavar="EXTRA", help="skip the tests that fail for lack of it")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (extra := item.config.getoption("without")):
        said = report.longreprtext + report.capstderr
        if f"No module named '{extra}'" in said or f"needs the '{extra}' extra" in said:
            report.outcome, report.longrepr = "skipped", (str(item.path), 0, f"needs {extra}")
    return report


@pytest.fixture(autouse=True)
def checked_passes(monkeypatch):
    """Check each graph that a pass of the optimizer makes."""
    run = Pass.__call__

    def checked(self, graph, *settings):
        result = run(self, graph, *settings)
        if result is not graph:
            check(result)
        return result

    monkeypatch.setattr(Pass, "__call__", checked)


@pytest.fixture
def command(capfd):
    """Run `hlo2graph` with these arguments, and give its exit code, stdout and stderr."""

    def run(*arguments):
        code = cli.main([str(argument) for argument in arguments])
        return code, *capfd.readouterr()

    return run


@pytest.fixture(scope="session")
def network():
    """A model of `layers` scopes with a `dense` and a `gate` in each, and then a counted loop."""
    import jax
    import jax.numpy as jnp

    def forward(x, weights):
        for number, w in enumerate(weights):
            with jax.named_scope(f"layer_{number}"):
                with jax.named_scope("dense"):
                    h = x @ w + 1
                with jax.named_scope("gate"):
                    x = x + h * jnp.tanh(h) / 2
        return jax.lax.fori_loop(0, 3, lambda _, x: jnp.cos(x), x)

    def build(layers):
        x, w = (jax.ShapeDtypeStruct(dims, jnp.float32) for dims in [(4, 8), (8, 8)])
        lowered = jax.jit(forward).lower(x, [w] * layers)
        return readers.load(lowered.compiler_ir("hlo").as_serialized_hlo_module_proto())

    return build


@pytest.fixture
def hostile():
    """A module in which every name tries to be markup, and that name."""
    from hlo2graph import hlo

    name = '</script><img src=x onerror=alert(1)>"]; a -> b \\N &lt; $x [red]\x1b[2J\x00\\'
    shape, where = hlo.Shape(hlo.dtypes.F32, (hlo.Symbol(name),)), hlo.Metadata(name, name, 1)
    x = hlo.Instruction(name, "parameter", shape, (), {"number": 0}, where)
    attributes = {"target": name, "backend_config": {}, "has_side_effect": False, name: name}
    call = hlo.Instruction(name, "custom-call", shape, (x,), attributes, where)
    main = hlo.Computation(name, [x], [x, call], call)
    inputs, outputs = [hlo.Input(name, shape, 0)], [hlo.Output(name, shape, 0)]
    return hlo.Module(name, main, [main], inputs, outputs, form=name), name
