"""FORTRESS."""
