"""Expands a sweep file into trials, runs them, and writes their table."""
