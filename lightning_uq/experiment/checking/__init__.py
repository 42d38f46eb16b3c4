"""`check`: tests unlabelled events against the held-out events of a run."""
