"""Plain modules that the stages share."""
