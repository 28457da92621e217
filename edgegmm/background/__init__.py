"""Per-pixel Gaussian mixture background models. No I/O, clocks or threads."""
