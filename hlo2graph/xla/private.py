"""Every call into a part of jax or jaxlib that is not public, and that a release may change.

Each imports what it needs when it is called, so that one missing name stops only what depends on
it. They can abort, so they run in the child process.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import callbacks
from hlo2graph.hlo.mesh import Sharding
from hlo2graph.xla import versions

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _private(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Name the cause if what the function calls is gone, or takes other arguments."""

    @functools.wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except (ImportError, AttributeError, TypeError) as error:
            raise ConversionError(
                f"{versions.installed()} lacks or has changed a private call that hlo2graph needs"
                f" for {function.__name__}: {error!s:.300}",
                fix="upgrade hlo2graph, or install a JAX that this version was tested with: "
                f'pip install "jax=={versions.NEWEST_TESTED}.*"',
            ) from None

    return guarded


@_private
def parse_hlo(text: str) -> bytes:
    """HLO text as a serialized HloModuleProto."""
    try:
        from jaxlib import _hlo as parser
    except ImportError:  # before jaxlib 0.10.2
        from jaxlib import _jax as parser

    return parser.hlo_module_from_text(text).as_serialized_hlo_module_proto()


@_private
def hlo_to_stablehlo(proto: bytes) -> bytes:
    from jaxlib import _jax

    return _jax.mlir.hlo_to_stablehlo(proto)


@_private
def refine_shapes(module: bytes) -> bytes:
    """The module with every shape static, which those of its arguments already are."""
    from jaxlib import _jax

    return _jax.mlir.refine_polymorphic_shapes(module, enable_shardy=True)


@_private
def serialize_portable(module: Any) -> bytes:
    """A portable artifact that the StableHLO of twelve weeks ago still reads."""
    from jaxlib import _jax
    from jaxlib.mlir._mlir_libs import _stablehlo

    age = _stablehlo.StablehloCompatibilityRequirement.WEEK_12
    version = _stablehlo.get_version_from_compatibility_requirement(age)
    return _jax.mlir.serialize_portable_artifact(module, version, True)


@_private
def stablehlo_version() -> str:
    from jaxlib.mlir._mlir_libs import _stablehlo

    return _stablehlo.get_current_version()


@_private
def register_dialects(context: Any) -> None:
    """Make XLA's dialects, and StableHLO's passes, known to an MLIR context."""
    from jaxlib.mlir import ir
    from jaxlib.mlir._mlir_libs import _chlo, _jax_mlir_ext, _mlirHlo, _sdy, _stablehlo

    _once(_stablehlo.register_stablehlo_passes)
    registry = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    context.append_dialect_registry(registry)
    for dialect in (_stablehlo, _chlo, _sdy):
        dialect.register_dialect(context)
    _mlirHlo.register_mhlo_dialect(context)


@functools.cache
def _once(function: Callable[[], object]) -> None:
    function()


@functools.cache
@_private
def cpu_client(count: int) -> Any:
    """A client with at least that many devices."""
    import jax
    import jax._src.lax.linalg  # registers the LAPACK calls
    from jax._src.lib import lapack
    from jaxlib import xla_client

    lapack._lapack.initialize()
    return (
        xla_client.make_cpu_client(num_devices=count) if count > 1 else jax.devices("cpu")[0].client
    )


@_private
def compile_program(
    module: bytes, flags: Mapping[str, object], replicas: int = 1, partitions: int = 1
) -> Any:
    """An executable for the first `replicas * partitions` CPU devices. Its callback 0 fails."""
    from jaxlib import _jax, xla_client
    from jaxlib.mlir import ir

    options = _jax.CompileOptions()
    options.env_option_overrides = list(flags.items())
    if (count := replicas * partitions) > 1:
        options.num_replicas, options.num_partitions = replicas, partitions
        places = np.arange(count).reshape(replicas, partitions)
        options.device_assignment = xla_client.DeviceAssignment.create(places)
        options.executable_build_options.use_spmd_partitioning = partitions > 1
        options.executable_build_options.use_shardy_partitioner = b"SPMDShardToFull" not in module
    client, devices = cpu_client(count), cpu_client(count).devices()[:count]
    if callbacks.CURRENT.encode() not in module:
        return client.compile_and_load(module, devices, options)
    register_dialects(context := ir.Context())  # with callbacks, it takes only a parsed module
    parsed = ir.Module.parse(module, context)
    return client.compile_and_load(parsed, xla_client.DeviceList(tuple(devices)), options, [_fail])


def _fail(*_: object) -> None:
    raise RuntimeError(callbacks.REACHED)


@_private
def shardings(executable: Any) -> tuple[tuple[Sharding, ...], tuple[Sharding, ...]]:
    """How a partitioned executable takes each argument, and how it gives each result."""
    from jaxlib import xla_client

    def plain(proto: Any) -> Sharding:
        sharding = xla_client.HloSharding.from_proto(proto)
        if sharding.is_replicated():
            return Sharding()
        tiles = sharding.tile_assignment_dimensions()[
            : sharding.num_dimensions() - sharding.replicate_on_last_tile_dim()
        ]
        return Sharding(tuple(tiles), tuple(sharding.tile_assignment_devices()))

    taken, given = executable.get_parameter_shardings(), executable.get_output_shardings()
    return tuple(map(plain, taken or ())), tuple(map(plain, given or ()))


@_private
def execute(executable: Any, arguments: Sequence[Any]) -> list[list[Any]]:
    """For each result, its array on each device."""
    return executable.execute_sharded(arguments).disassemble_into_single_device_arrays()


@_private
def jax_arguments(stage: Any) -> tuple[list[Any], list[int], list[Any], dict[int, int]]:
    """What the parameters of a `Lowered` or a `Compiled` are. This one runs in the user's process.

    They are the closed-over arrays, then the arguments at the given places, then the closed-over
    refs. The last item maps each result that is a ref's new value to its parameter.
    """
    if hasattr(stage, "_lowering"):
        constants, facts = stage._lowering.const_args, stage._lowering.compile_args
        kept, refs = facts["kept_var_idx"], facts["mut"]
    else:
        constants, executable = stage._params.const_args, stage._executable
        kept, refs = executable._kept_var_idx, executable._mut
    places = [place - len(constants) for place in sorted(kept)[len(constants) :]]
    written = {y: x for y, x in enumerate(refs.out_mut if refs else ()) if x is not None}
    return list(constants), places, list(refs.in_mut if refs else ()), written
