"""What the tests of every area share: convert a program, run it, and compare with live XLA."""

import collections
import contextlib

import numpy as np

import hlo2graph
from hlo2graph import hlo, readers
from hlo2graph.backends.formats import FORMATS
from hlo2graph.hlo import dtypes, uses
from hlo2graph.hlo.dataflow import Flow
from hlo2graph.options import Options
from hlo2graph.parity import arrays, oracle, runners
from hlo2graph.parity.inputs import seeding, sizes

# For one op or a few, element by element: `|got - want| <= atol + rtol * |want|`.
TOLERANCES = {dtypes.F64: 1e-11, dtypes.F32: 1e-5, dtypes.F16: 2e-3, dtypes.BF16: 1.6e-2}


def collective_program(parameter, *lines, header=""):
    """HLO text whose entry takes `x` and runs these lines, with a computation `add` to apply."""
    body = "\n".join(lines)
    return f"""HloModule m{header and ", "}{header}
      add {{
        a = f32[] parameter(0)
        b = f32[] parameter(1)
        ROOT c = f32[] add(a, b)
      }}
      ENTRY main {{
        x = {parameter} parameter(0)
        {body}
      }}"""


def as_module(source, *inputs, **load_options):
    """HLO or StableHLO text, a function to trace with JAX on `inputs`, or any other source."""
    if callable(source):
        import jax

        with jax.enable_x64(any(_is_64_bit(np.asarray(x).dtype) for x in inputs)):
            lowered = jax.jit(source, keep_unused=True).lower(*inputs)
        text = lowered.as_text()
        source = lowered if "jax.const" in text else text  # newer JAX leaves such arrays out of it
    if isinstance(source, str) and "{" in source:
        source = source.encode()
    return readers.load(source, **load_options)


def assert_matches_xla(source, *inputs, to="onnx", rtol=None, atol=None, **convert_options):
    """Convert `source`, check its dtypes, shapes and values against XLA's, and return the model.

    Without inputs they are seeded, and a dynamic program is tried at two usual sizes, at the
    smallest and at a large one. A function is traced with 64-bit types only if an input has one.
    """
    load_options = {
        name: convert_options.pop(name)
        for name in ("weights", "dims", "input_names", "output_names", "entry")
        if name in convert_options
    }
    module = as_module(source, *inputs, **load_options)
    model = hlo2graph.convert(module, to=to, **convert_options)
    if to == "onnx":
        import onnx

        onnx.checker.check_model(model, full_check=True)
    run = runners.load(model, convert_options.get("runtime"))
    with oracle.Oracle(module) as xla:
        if inputs:
            given = arrays.conform(module.inputs, inputs)
            trials = [(given, xla(given))]
        else:
            trials = [(trial.inputs, trial.expected) for trial in seeding.trials(xla)]
            trials += _at_extreme_sizes(xla)
    for given, expected in trials:
        assert_same(run(given), expected, rtol=rtol, atol=atol)
    return model


def _at_extreme_sizes(xla):
    shapes, trials = [x.shape for x in xla.module.inputs], []
    if all(shape.is_static for shape in shapes):
        return trials
    roles = uses.find(Flow(xla.module))
    for _, choices in sizes.extremes(shapes, above=16, room=64, each_alone=False):
        for dims in choices:
            with contextlib.suppress(oracle.CannotJudge):  # the program rules these sizes out
                given = seeding.draw(xla.module, roles, dims, seeding.RANGES[0], 0)
                trials.append((given, xla(given)))
                break
    return trials


def assert_same(outputs, expected, *, rtol=None, atol=None):
    """A model's outputs, in the types of its boundary, against XLA's in their true types."""
    assert len(outputs) == len(expected), f"{len(outputs)} outputs, XLA gives {len(expected)}"
    for index, (got, want) in enumerate(zip(outputs, expected, strict=True)):
        if dtypes.is_complex(want.dtype) and not dtypes.is_complex(got.dtype):
            got = arrays.from_pairs(got)
        default = TOLERANCES.get(dtypes.real_part(want.dtype), 0.0)
        got, want = arrays.widened(got), arrays.widened(want)
        kinds = [hlo.Shape(x.dtype, x.shape) for x in (got, want)]
        assert kinds[0] == kinds[1], f"output {index} is {kinds[0]}, XLA gives {kinds[1]}"
        if want.dtype.kind not in "fc":
            np.testing.assert_array_equal(got, want, err_msg=f"output {index}")
            continue
        wide = np.promote_types(want.dtype, np.float64)
        np.testing.assert_allclose(
            got.astype(wide),
            want.astype(wide),
            rtol=default if rtol is None else rtol,
            atol=default if atol is None else atol,
            err_msg=f"output {index}",
        )


def export_graph(graph, to, output=None, **options):
    """What a backend makes of a graph that a test has built."""
    target = FORMATS[to].backend().target(graph, Options(**options))
    return target.write(target.legal(graph), output).model


def graphs_in(model):
    """The graph of an ONNX model, and the bodies of its loops and branches."""
    graphs = [model.graph]
    for graph in graphs:
        graphs += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return graphs


def op_counts(model):
    """How often each operator occurs in an ONNX model."""
    return collections.Counter(node.op_type for graph in graphs_in(model) for node in graph.node)


def types_in(model):
    """The element types of the values of an ONNX model."""
    values = [x for g in graphs_in(model) for x in (*g.input, *g.value_info, *g.output)]
    stored = {x.data_type for x in model.graph.initializer}
    return {x.type.tensor_type.elem_type for x in values} | stored


def only_loop(model):
    (loop,) = (node for node in model.graph.node if node.op_type == "Loop")
    return loop


def body_ops(model):
    return [node.op_type for node in only_loop(model).attribute[0].g.node]


def _is_64_bit(dtype):
    return dtype.itemsize == 16 if dtype.kind == "c" else dtype.itemsize == 8
