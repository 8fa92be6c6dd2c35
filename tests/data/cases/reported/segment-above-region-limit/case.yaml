source: https://github.com/kvcache-ai/Mooncake/issues/640
explanation: The segment is larger than the NIC's largest memory region, so only a part is registered. No disk is full.
alarm: true
mentions:
- [max_mr_size, memory region]
- [segment, buffer]
