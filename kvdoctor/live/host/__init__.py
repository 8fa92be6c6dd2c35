"""This machine: its servers, their memory, and its GPUs. docs/host.md says what is read."""
