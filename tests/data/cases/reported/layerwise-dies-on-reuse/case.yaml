source: https://github.com/LMCache/LMCache/issues/817
explanation: The layerwise path fails on retrieval once the pool has begun to evict. Without use_layerwise the same load
  runs.
alarm: true
mentions:
- [layerwise]
