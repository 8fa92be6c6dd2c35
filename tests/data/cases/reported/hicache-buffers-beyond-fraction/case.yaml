source: https://github.com/sgl-project/sglang/issues/5372
explanation: HiCache needs GPU buffers outside the static fraction, and 0.95 leaves no room for them. A lower fraction
  cures it.
alarm: true
mentions:
- [mem-fraction-static, mem_fraction_static]
- [gpu, cuda]
