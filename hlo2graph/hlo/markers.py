"""The custom calls that only pass their operands on."""

from __future__ import annotations

ANNOTATIONS = (
    *("Sharding", "InspectSharding"),
    *("xla.sdy.FuncResultSharding", "xla.sdy.ShardingGroup", "xla.sdy.PropagationBarrier"),
    *("annotate_device_placement", "MoveToHost", "MoveToDevice", "PinToDevice", "PinToDeviceSram"),
    *("LayoutConstraint", "AssumeGatherIndicesInBound", "NopReturnToken", "dce_sink"),
    *("__xla_internal_call_marker_before", "__xla_internal_call_marker_after", "compute-on-done"),
)

# Those of other toolchains, which XLA does not know.
TARGETS = frozenset(
    {
        *("tt.mark_argument", "tt.sharding_constraint"),
        *("AwsNeuronTransferWithStaticRing", "AwsNeuronLNCShardingConstraint"),
        *(f"NeuronBoundaryMarker-{end}" for end in ("Start", "End")),
        *(
            f"AwsNeuronModuleMarker{end}-{direction}"
            for end in ("Start", "End")
            for direction in ("Forward", "Backward")
        ),
    }
)
