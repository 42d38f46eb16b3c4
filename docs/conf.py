"""Sphinx's settings for `make docs`. Neither the build nor the site uses the network."""

import re

from sphinx.application import Sphinx

from lightning_uq import __version__

project = "lightning_uq"
release = __version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False
smartquotes = False  # it would turn the -- of a flag into a dash

# Headings get the anchors that GitHub gives them, so that one link works in both places.
myst_heading_anchors = 4

# Docstrings put code in single backticks, as Markdown does.
default_role = "literal"
autodoc_default_options = {"members": True, "show-inheritance": True}
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
napoleon_use_ivar = True
maximum_signature_line_length = 88
add_module_names = False
toc_object_entries_show_parents = "hide"


def allow_plurals(
    app: Sphinx, what: str, name: str, obj: object, options: object, lines: list[str]
) -> None:
    """reStructuredText ends code only before a space, so give "`Event`s" an invisible one."""
    text = re.sub(
        r"(`[^`]+`)(\w*)", lambda m: f"{m[1]}\\ {m[2]}" if m[2] else m[1], "\n".join(lines)
    )
    lines[:] = text.split("\n")


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", allow_plurals)
