source: https://github.com/sgl-project/sglang/issues/6888
explanation: With mixed chunks and pages of more than one token, the pool's accounting goes wrong and the idle check ends
  the server. The host is not short of memory.
alarm: true
mentions:
- [mixed-chunk, mixed_chunk, mixed chunk, page-size, page size]
- [leak, accounting]
