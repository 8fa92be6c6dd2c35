source: https://github.com/sgl-project/sglang/issues/10408
explanation: Under pipeline parallelism the micro-batches together take more request slots than the pool has. The token
  pool is nearly empty, and lowering the limit does not help.
alarm: true
mentions:
- [pipeline, pp-size]
- [slot]
