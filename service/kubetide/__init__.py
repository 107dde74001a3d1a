"""Keeps Kubernetes Events and serves them as resumable streams and metrics."""

__version__ = "0.3.0"
