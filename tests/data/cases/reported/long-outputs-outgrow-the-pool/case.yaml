source: https://github.com/vllm-project/vllm/pull/44594
explanation: Requests with long outputs grow past the KV cache once admitted, so they are preempted and recomputed.
alarm: true
mentions:
- [preempt]
- [kv cache]
