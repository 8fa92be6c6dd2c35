source: https://github.com/LMCache/LMCache/pull/1436
explanation: LMCacheConnectorV1 does not support the hybrid KV cache manager, so vLLM switches it off, and a Mamba hybrid
  cannot start without it.
alarm: true
mentions:
- [hybrid]
- [connector, lmcache]
