"""Memory, GPUs and disks against their limits."""
