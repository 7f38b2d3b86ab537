"""The custom calls of other toolchains that only pass their operands on. XLA does not know them."""

from __future__ import annotations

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
