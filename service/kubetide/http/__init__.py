"""The HTTP front end: REST, server-sent events and the web page."""
