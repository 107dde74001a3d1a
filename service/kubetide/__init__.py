"""Keeps Kubernetes Events and serves them as resumable streams and metrics."""
