"""Ablations: one `get_config()` a file, which returns a `Sweep`."""
