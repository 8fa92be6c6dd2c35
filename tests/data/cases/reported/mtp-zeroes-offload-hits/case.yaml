source: https://github.com/vllm-project/vllm/pull/52771
explanation: With MTP on a hybrid model, the offloading connector takes every group for a draft group and drops its hits.
  It stores and never loads.
alarm: true
mentions:
- [mtp, speculat]
- [hit]
