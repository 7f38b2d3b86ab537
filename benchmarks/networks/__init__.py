"""Today's networks in a small size, in JAX and in PyTorch: `python -m benchmarks.networks`."""
