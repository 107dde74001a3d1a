"""Serves a saved dump of events in place of a cluster.

`loading` takes each path through these steps, and `dump` puts the result in a temporary journal:

1. `unpacking` gives the files in its folders, tars and zips, and `text` decodes them.
2. `scanner` finds the documents in a file, for `json_reader` and `yaml_reader` to parse.
3. `shapes` says what each document is. `classifier` hands events to `history`, other objects to
   `owners`, and the ends of lists and exports to `completeness`. It tells `report` what was lost.
4. `history` orders the versions of all the events, and drops repeats.
"""

from kubetide.sources.dump.dump import open_dump

__all__ = ["open_dump"]
