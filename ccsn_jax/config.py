"""Settings of CCSN."""
