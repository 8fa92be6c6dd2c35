source: https://github.com/vllm-project/vllm/pull/37307
explanation: The scheduler admits long prompts by their first chunk alone, so a full cache preempts and prefills them
  again and again, and generation nearly stops.
alarm: true
mentions:
- [kv cache]
- [full, preempt]
