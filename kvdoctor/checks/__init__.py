"""Pure functions from a snapshot to problems. CONTRIBUTING.md says how to add one."""
