source: https://github.com/kvcache-ai/Mooncake/issues/882
explanation: The client has no transport for the protocol of the segment that it is to write to, so HiCache's warm-up
  write fails.
alarm: true
mentions:
- [transport, protocol]
- [rdma, tcp, same, differ]
