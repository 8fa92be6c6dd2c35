source: https://github.com/LMCache/LMCache/issues/1788
explanation: "LMCache v1's local disk backend keeps its index in memory and does not rebuild it from existing files at start-up, so nothing on disk is found after a restart even with a fixed hash seed. Use a backend that outlives the process, such as a remote store or the fs connector."
first: [disk-tier-is-private]
mentions:
  - [restart, start-up, startup]
  - [index, persist, in memory, in-memory, reload, rebuild, scan]
inferred: "Versions, the systemd unit, the start-up lines and the directory observations. The maintainer confirmed that loading at start-up is missing in v1; the alternative backends are this case's suggestion."
