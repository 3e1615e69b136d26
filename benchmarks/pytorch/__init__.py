"""FORTRESS and CCSN in PyTorch, the baseline of `benchmarks.speed`. Modules have our names."""
