"""Synthetic video for `demo` and `bench`."""
