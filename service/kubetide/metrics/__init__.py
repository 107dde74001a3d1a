"""The metrics port: Prometheus metrics and the probes."""
