"""Joining what several inputs say of one process."""
