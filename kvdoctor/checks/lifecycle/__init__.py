"""Processes that do not start, stay up or answer."""
