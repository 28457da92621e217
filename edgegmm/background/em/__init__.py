"""Batch expectation-maximization, which initializes a mixture."""
