"""From files to training batches. Nothing here imports JAX."""
