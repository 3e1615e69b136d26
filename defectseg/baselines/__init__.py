"""The networks that FORTRESS and CCSN are compared with."""
