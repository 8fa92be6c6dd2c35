source: https://github.com/LMCache/LMCache/issues/1063
explanation: The driver refuses to pin a CPU pool of this size in one piece. A smaller max_local_cpu_size starts. The
  GPU is not at fault.
alarm: true
mentions:
- [pin]
- [max_local_cpu_size, cpu pool, cpu tier]
