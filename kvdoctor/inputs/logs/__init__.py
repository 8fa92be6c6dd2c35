"""Logs, streamed and reduced to the lines that matter."""
