"""Sphinx's settings. The pages' examples are run by pytest."""

from neuralhelm import __version__

project, release = "neuralhelm", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "code"
autodoc_default_options = {"members": True}
autodoc_member_order, autodoc_typehints = "bysource", "none"
napoleon_google_docstring = False
napoleon_use_ivar = True
html_theme, html_title = "furo", "neuralhelm"
html_show_copyright = False
