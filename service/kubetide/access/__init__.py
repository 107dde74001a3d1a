"""Who may read which namespaces."""
