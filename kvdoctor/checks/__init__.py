"""Pure functions from a snapshot to problems. See docs/architecture.md for how to add one."""
