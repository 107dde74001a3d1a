"""Where events come from. Each source writes to the journal and reports its health."""
