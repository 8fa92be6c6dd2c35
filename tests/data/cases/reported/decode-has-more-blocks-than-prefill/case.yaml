source: https://github.com/vllm-project/vllm/pull/50558
explanation: The proxy adds prefill's first token to the prompt, so at a block boundary decode allocates one block more
  than prefill exported, and NIXL asserts.
alarm: true
mentions:
- [nixl]
- [block]
