"""The Lightning hooks that all tasks share: building and saving, training, and predicting."""
