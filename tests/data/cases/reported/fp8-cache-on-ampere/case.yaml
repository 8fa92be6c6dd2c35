source: https://github.com/vllm-project/vllm/issues/7714
explanation: The Triton kernel cannot read an e4m3 KV cache on a GPU older than Ada. The cache type has to change.
alarm: true
mentions:
- [kv-cache-dtype, kv_cache_dtype]
- [fp8]
