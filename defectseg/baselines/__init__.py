"""The networks that both papers are compared with."""
