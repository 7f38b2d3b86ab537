"""The pretrained SmolLM2, with a dynamic length and past: `python -m benchmarks.smollm2`."""
