"""The study of docs/results.md: every method on every task, a detector, and a selection."""
