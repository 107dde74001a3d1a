"""Calls to the API server, on kubernetes_asyncio's configuration and authentication."""
