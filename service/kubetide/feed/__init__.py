"""Subscriptions and queries: the one door through which every front end reads."""
