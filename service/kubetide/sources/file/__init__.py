"""Serves a saved dump of events in place of a cluster."""

from kubetide.sources.file.dump import open_dump

__all__ = ["open_dump"]
