"""CCSN: a residual pyramid network with omni-dimensional dynamic convolution."""
