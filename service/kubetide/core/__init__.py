"""Decisions with no I/O: normalising, encoding, filters, cursors and counting."""
