"""Measures kubetide beside two baselines. Run `python -m benchmarks --help`."""
