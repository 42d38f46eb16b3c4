"""Calibrates, tests and predicts with trained networks."""
