source: https://github.com/vllm-project/vllm/issues/28950
explanation: With an offloaded block larger than the GPU's, a load that starts inside a block fails an assertion in the
  CPU-to-GPU copy.
alarm: true
mentions:
- [offload]
- [block]
