source: https://github.com/kvcache-ai/Mooncake/issues/1450
explanation: >-
  Mooncake Store's auto-discovery takes every RDMA NIC, so some transfers go between a local and a remote NIC that
  cannot reach each other and time out. Set MC_MS_AUTO_DISC=0 and name only mutually reachable devices.
alarm: true
mentions:
  - [mc_ms_auto_disc, discovery, auto-discovery, device_name, unreachable, reach, reachable, rail]
  - [nic, nics, hca, hcas, device, devices, mc_ms_auto_disc]
inferred: >-
  The thread shows the intermittent cross-NIC error and that MC_MS_AUTO_DISC=0 cured it (Mooncake issue 1055 agrees), but no
  maintainer's explanation. The unreachable NIC pair, SGLang as the client, the config, versions and source line
  numbers are inferred.
