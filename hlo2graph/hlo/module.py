"""The program: a module of computations, each a list of instructions, and its signature."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hlo2graph.hlo.mesh import Mesh
from hlo2graph.hlo.shape import Shape, Type, format_type, leaves
from hlo2graph.names import Namespace

if TYPE_CHECKING:
    import networkx

SOURCE_NOTE = "hlo2graph.source"  # the key in `Module.notes` for the name of the file that was read


@dataclass(frozen=True, slots=True)
class Metadata:
    """Where in the user's program an instruction came from. Every field may be empty."""

    op_name: str = ""
    source_file: str = ""
    source_line: int = 0

    @property
    def source(self) -> str:
        return f"{self.source_file}:{self.source_line}" if self.source_file else ""

    def __str__(self) -> str:
        if self.source and self.op_name:
            return f"{self.source} ({self.op_name})"
        return self.source or self.op_name


@dataclass(eq=False, repr=False, slots=True)
class Instruction:
    """One operation. `hlo2graph.hlo.opcodes` declares the attributes of each opcode."""

    name: str
    opcode: str
    shape: Type
    operands: tuple[Instruction, ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    metadata: Metadata = Metadata()

    @property
    def called(self) -> Iterator[Computation]:
        for value in self.attributes.values():
            if isinstance(value, Computation):
                yield value
            elif isinstance(value, tuple) and value and isinstance(value[0], Computation):
                yield from value

    def __repr__(self) -> str:
        return f"<Instruction %{self.name}: {self.opcode}>"


@dataclass(eq=False, repr=False, slots=True)
class Computation:
    """A function. Operands come before their users, and nothing refers to an outer value."""

    name: str
    parameters: list[Instruction]  # by number; each is in `instructions` too
    instructions: list[Instruction]
    root: Instruction

    @property
    def parameter_leaves(self) -> list[Shape]:
        """The arrays of the parameters, in the order that a `leaf` counts them."""
        return [shape for parameter in self.parameters for shape in leaves(parameter.shape)]

    def __repr__(self) -> str:
        return f"<Computation {self.name}: {len(self.instructions)} instructions>"


@dataclass(frozen=True, slots=True)
class Input:
    """An input of the converted model. `leaf` counts the arrays of the entry's parameters.

    It is None for an input that the container declares and the module dropped. `shape` may be
    more exact than the parameter's: it holds the names of dimensions, and those that were fixed.
    """

    name: str
    shape: Shape
    leaf: int | None
    closed_over: bool = False  # it is no argument, but an array of the function that the file lacks


@dataclass(frozen=True, slots=True, eq=False)
class Weight:
    """A parameter that is bound to a value, which may be a view of a mapped file."""

    name: str
    value: np.ndarray
    leaf: int


@dataclass(frozen=True, slots=True)
class Output:
    """An output of the converted model. `leaf` counts the arrays of the entry's result."""

    name: str
    shape: Shape
    leaf: int


@dataclass(frozen=True, slots=True)
class Original:
    """The program as its producer wrote it, so that XLA judges that, and not our reading of it.

    `read` gives a serialized HloModuleProto, or StableHLO as MLIR bytecode or text, whose entry
    function has the same parameters and results as `Module.entry`.
    """

    kind: Literal["hlo", "stablehlo"]
    read: Callable[[], bytes]
    entry: str = "main"


@dataclass(eq=False, repr=False)
class Module:
    """An XLA program. Each array of the entry's parameters is one input or one weight."""

    name: str
    entry: Computation
    computations: list[Computation]  # callees before callers; the entry is last
    inputs: list[Input]
    outputs: list[Output]
    weights: list[Weight] = field(default_factory=list)
    original: Original | None = None
    form: str = ""  # the container, in words, such as "HloSnapshot"
    producer: str = ""  # "JAX", "TensorFlow" or "PyTorch/XLA", where the file shows it
    devices: int = 1  # replicas times partitions
    mesh: Mesh = field(default_factory=Mesh)
    # The inputs, by leaf, that all rows of a freed batch share although they look like one row.
    shared: frozenset[int] = frozenset()
    # The arguments of a snapshot, or the examples that were traced, by leaf. Some may be absent.
    recorded_inputs: dict[int, np.ndarray] = field(default_factory=dict)
    recorded_calls: int = 0  # how many calls a dump saw; the arguments are those of the last
    changed_leaves: frozenset[int] = frozenset()  # the arguments that differed between those calls
    aliases: dict[str, int] = field(default_factory=dict)  # more names that bind a leaf
    notes: dict[str, str] = field(default_factory=dict)  # for the converted model's metadata
    # Only of a model from PyTorch: its `state_dict` as far as it is known, unused entries too.
    state_dict: dict[str, np.ndarray] | None = None

    def instructions(self) -> Iterator[Instruction]:
        """Those of every computation, each once however often it is called."""
        return (op for computation in self.computations for op in computation.instructions)

    def to_networkx(self) -> networkx.MultiDiGraph:
        """A node for each instruction of each computation, and an edge for each use of a value.

        An `operand` edge runs from an operand to its user, keyed by the operand's position. A
        `call` edge runs from the root of a computation to each instruction that calls it.
        """
        import networkx

        taken = Namespace("#")
        names = {
            op: taken.claim(f"{computation.name}/{op.name}")
            for computation in self.computations
            for op in computation.instructions
        }
        shapes = {op: format_type(op.shape) for op in names}
        graph = networkx.MultiDiGraph(name=self.name, root=names[self.entry.root])
        for computation in self.computations:
            for op in computation.instructions:
                graph.add_node(
                    names[op],
                    name=op.name,
                    opcode=op.opcode,
                    shape=shapes[op],
                    computation=computation.name,
                    op_name=op.metadata.op_name,
                    source=op.metadata.source,
                    instruction=op,
                )
                uses = [("operand", operand) for operand in op.operands]
                uses += [("call", callee.root) for callee in op.called]
                for key, (kind, value) in enumerate(uses):
                    graph.add_edge(names[value], names[op], key, kind=kind, shape=shapes[value])
        return graph

    def __repr__(self) -> str:
        return f"<Module {self.name}: {len(self.inputs)} inputs, {len(self.outputs)} outputs>"
