"""Finds the tasks and strategies that users define, and tells when their code has changed."""
