"""The commands that apply a selection: `select` and `pseudo-experiments`."""
