"""Recorded requests: reading them, and replaying them through a model of the cache."""
