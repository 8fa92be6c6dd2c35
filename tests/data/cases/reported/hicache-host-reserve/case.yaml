source: https://github.com/sgl-project/sglang/pull/8102
explanation: The host pool and the 10 GB that SGLang keeps back do not fit in free RAM, though the message makes it look
  as if they do.
alarm: true
mentions:
- [host]
- [hicache-size, hicache-ratio, hicache_size]
