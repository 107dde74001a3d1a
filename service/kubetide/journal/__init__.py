"""Keeps event versions in SQLite, with the coverage that says what may be missing."""
