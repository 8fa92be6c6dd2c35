source: https://github.com/sgl-project/sglang/pull/31885
explanation: With the decode-side radix cache and a storage backend, decode counts storage hits that it never prefetched,
  and cannot load them back.
alarm: true
mentions:
- [hicache, storage]
- [load_back, load back, prefetch]
