source: https://github.com/vllm-project/vllm/pull/41549
explanation: The offloading connector does not scale its blocks by the decode context parallel size, and asserts on the
  first long request.
alarm: true
mentions:
- [offload]
- [context parallel, context-parallel]
