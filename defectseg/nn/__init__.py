"""Layers that every model is built from, and the contract that every model keeps."""
