source: https://github.com/sgl-project/sglang/issues/6005
explanation: This release's host pool lacks a field that HiCache's loading thread reads. Without HiCache the server runs.
alarm: true
mentions:
- [hicache, hierarchical]
