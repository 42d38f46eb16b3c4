"""The schema of all settings, and how files and overrides are read into it."""
