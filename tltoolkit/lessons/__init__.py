"""Literate modules that teach, and that nothing else imports."""
