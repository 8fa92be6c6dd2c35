source: https://github.com/LMCache/LMCache/pull/2069
explanation: LMCache's trunk reads a scheduler field that vLLM 0.11.0 does not have yet.
alarm: true
mentions:
- [lmcache]
- [version, release, upgrade]
