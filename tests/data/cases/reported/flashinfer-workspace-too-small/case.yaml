source: https://github.com/sgl-project/sglang/issues/2102
explanation: FlashInfer's fixed workspace is too small for this batch. The KV cache and the GPU's free memory are not
  the limit.
alarm: true
mentions:
- [workspace]
- [flashinfer]
