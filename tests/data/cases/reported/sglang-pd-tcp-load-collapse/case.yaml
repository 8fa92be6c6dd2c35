source: https://github.com/sgl-project/sglang/pull/31208
explanation: >-
  Mooncake's TCP transport opens a connection per transfer, so under load TIME_WAIT sockets use up the
  ephemeral ports and both healthy sides report the other dead. Set MC_TCP_ENABLE_CONNECTION_POOL=true.
alarm: true
mentions:
  - [ephemeral, time_wait, port exhaustion, mc_tcp_enable_connection_pool, connection pool, ip_local_port_range]
inferred: >-
  The ordinary log lines and the wheel version. The pull request is open; its measured workaround and the merged
  Mooncake troubleshooting entry (pull 1954) establish the cause.
