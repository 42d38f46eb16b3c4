"""Sparse 3D convolutions, with several engines behind one interface."""
