"""Where a model fails: its results in bins of a variable, and its most confident mistakes."""
