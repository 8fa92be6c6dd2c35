source: https://github.com/vllm-project/vllm/issues/27083
explanation: "VLLM_NIXL_SIDE_CHANNEL_HOST is unset, so the prefill node advertises localhost and the decode node handshakes with its own listener, then recomputes the prompt. Set it to each node's routable address."
alarm: true
mentions:
  - [vllm_nixl_side_channel_host, side_channel_host, side channel host, side-channel host, localhost, loopback]
inferred: "The launch script, exact version, start-up lines and traceback frames; the excerpt showed two error lines, the two-node data-parallel layout and the cause. That the received id is the decoder's own follows from the localhost default."
