source: https://github.com/LMCache/LMCache/issues/1003
explanation: vLLM 0.9.2 changed the scheduler's output, and LMCache 0.3.1 still iterates over it as a list.
alarm: true
mentions:
- [lmcache]
- [version, release, upgrade]
