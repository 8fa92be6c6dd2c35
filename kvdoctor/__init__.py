"""Diagnostics for LLM KV-cache stacks."""

__version__ = "0.2.0"
