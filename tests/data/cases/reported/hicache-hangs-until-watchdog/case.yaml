source: https://github.com/sgl-project/sglang/issues/34235
explanation: With HiCache on, this release's scheduler hangs in a long prefill until its watchdog ends it. The release
  before it runs.
alarm: true
mentions:
- [hang, hung, stuck, watchdog]
- [hicache, hierarchical]
