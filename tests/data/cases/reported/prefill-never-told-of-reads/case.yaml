source: https://github.com/vllm-project/vllm/pull/36958
explanation: Decode notifies some prefill ranks under its own request id, which they do not know, so prefill keeps the
  blocks until they expire and its cache fills.
alarm: true
mentions:
- [prefill, block]
- [notif, expir, releas, unrecogni]
