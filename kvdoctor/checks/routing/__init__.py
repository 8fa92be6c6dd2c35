"""Routers and autoscalers."""
