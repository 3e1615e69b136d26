"""Settings of the comparison models."""
