source: https://github.com/ai-dynamo/nixl/issues/177
explanation: The UCX that this NIXL uses was built without CUDA, so it cannot register GPU memory. Host memory registers
  well.
alarm: true
mentions:
- [ucx]
- [cuda, gpu]
