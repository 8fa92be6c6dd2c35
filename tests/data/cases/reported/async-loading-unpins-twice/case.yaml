source: https://github.com/LMCache/LMCache/issues/3381
explanation: With async loading, a chunk is unpinned twice, so its count goes negative and it can be evicted while in
  use.
alarm: true
mentions:
- [async]
- [pin]
