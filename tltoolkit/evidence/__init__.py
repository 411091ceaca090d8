"""Result folders, the records in them, and the report made from them."""

SCHEMA = 1
