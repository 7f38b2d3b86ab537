"""The rules for the custom calls that XLA and its front ends define."""
