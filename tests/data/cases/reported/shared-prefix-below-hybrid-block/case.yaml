source: https://github.com/vllm-project/vllm/issues/54607
explanation: The hybrid model's block is 784 tokens and the shared system prompt is about 240, so no full block is ever
  shared.
alarm: true
mentions:
- [block]
- ['784']
