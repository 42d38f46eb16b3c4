"""The tables, figures and page of a selection, from its results alone."""
