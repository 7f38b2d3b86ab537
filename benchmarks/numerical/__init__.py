"""Samplers, solvers, filters and simulators, beside XLA and jax2onnx."""
