"""Minimal edits of the text of a file."""
