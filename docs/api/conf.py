"""Sphinx writes only the body of the API page. `tltoolkit/site/api.py` makes that a page of the site."""

project = "tltoolkit"
html_theme = "basic"
templates_path = ["templates"]
html_permalinks = False
html_use_index = False
html_domain_indices = False
extensions = ["sphinx.ext.autodoc"]
default_role = "literal"
