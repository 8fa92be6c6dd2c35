source: https://github.com/kvcache-ai/Mooncake/pull/1405
explanation: The segment is locked once for each RDMA device, which passes the limit on locked memory though RAM is free.
alarm: true
mentions:
- [ulimit, memlock, locked]
