"""Selections of interactions by their topology, with error budgets. Arrays in and out."""
