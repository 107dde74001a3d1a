"""Lists and watches a cluster."""
