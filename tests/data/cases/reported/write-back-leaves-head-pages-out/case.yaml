source: https://github.com/sgl-project/sglang/issues/26886
explanation: Under write_back only evicted leaves reach the storage backend, so the first pages of each prefix are missing
  there and every prefetch is revoked.
alarm: true
mentions:
- [write_back, write-back, write_through]
first: [write-back-starves-storage]
