"""Chooses a trial's devices, and starts one process for each."""
