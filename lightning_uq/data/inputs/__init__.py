"""Turns an `Event` into a network's input: a graph of particles, or a sparse image."""
