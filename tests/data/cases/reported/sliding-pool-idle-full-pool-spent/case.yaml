source: https://github.com/sgl-project/sglang/issues/26248
explanation: Four very long requests fill the full-attention pool while the sliding-window pool is nearly empty. Requests
  are retracted and decoding slows to a crawl.
alarm: true
mentions:
- [pool, kv cache]
- [full, retract]
