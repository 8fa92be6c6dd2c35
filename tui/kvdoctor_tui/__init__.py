"""The on-call screen."""
