"""The saved output of servers and commands."""
