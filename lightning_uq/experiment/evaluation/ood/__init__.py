"""Items unlike the training set: a run's novelty, and how well each score detects them."""
