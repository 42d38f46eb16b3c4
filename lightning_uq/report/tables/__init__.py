"""The tables of the report, and the table that a sweep prints."""
