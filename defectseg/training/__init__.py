"""Losses, optimiser, step, loop, checkpoints and logs."""
