"""What a run folder holds: how its results are computed, written and read."""
