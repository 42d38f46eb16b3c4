"""What is done with finished runs. Each saves its results with them, for the report."""
