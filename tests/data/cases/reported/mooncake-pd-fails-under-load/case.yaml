source: https://github.com/kvcache-ai/Mooncake/issues/691
explanation: >-
  With many NICs, Mooncake opens RDMA queue pairs for every local and remote NIC pairing under load and reaches the
  driver's QP limit; host RAM is not short. Use Mooncake 0.3.5 or later with MC_ENABLE_DEST_DEVICE_AFFINITY=1.
alarm: true
mentions:
  - [qp, qps, queue pair, queue pairs]
  - [mc_enable_dest_device_affinity, affinity, too many, exhausted, exhaustion]
inferred: >-
  Versions, the NIC count, the start-up lines' source line numbers and that the QP error was on the decode side. The fix is
  from Mooncake's troubleshooting entry, which was written from this issue.
