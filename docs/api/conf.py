project = "tltoolkit"
html_title = "tltoolkit API"
html_theme = "furo"
html_show_copyright = False
html_copy_source = False
extensions = ["sphinx.ext.autodoc"]
default_role = "literal"
