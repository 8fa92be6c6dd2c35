source: https://github.com/ai-dynamo/dynamo/pull/6506
explanation: KVBM writes through, so a host tier smaller than the GPU's KV cache only holds what the GPU still has, and
  never hits.
alarm: true
mentions:
- [DYN_KVBM_CPU_CACHE_GB, host tier, cpu tier, cpu cache]
- [smaller, larger, at least, less than]
