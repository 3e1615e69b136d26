"""The parts of `benchmarks.speed`. Only worker processes import JAX or PyTorch."""
