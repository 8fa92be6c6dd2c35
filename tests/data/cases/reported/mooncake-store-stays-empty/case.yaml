source: https://github.com/kvcache-ai/Mooncake/pull/2579
explanation: >-
  The engine's Mooncake client (0.3.12.post1) and the master (0.3.13) disagree on the put RPC's wire format, so
  look-ups arrive but no write reaches a handler and the store stays empty. Run the same version on both.
alarm: true
mentions:
  - [version, 0.3.13]
  - [mismatch, differ, same, skew, incompatible, match]
inferred: >-
  The connector name, the other gauges and the log prefixes. The report is a comment on an open RFC; its author
  confirmed the cause with paired probes that differed only in client version.
