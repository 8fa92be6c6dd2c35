source: https://github.com/vllm-project/production-stack/issues/869
explanation: "The operator hard-codes the old lmcache_experimental_server entry point, which current LMCache images no longer ship. Upgrade the operator to one with PR 872, which corrects the start command (lmcache_server)."
alarm: true
mentions:
  - [lmcache_experimental_server, entry point, entrypoint, command]
  - [lmcache_server, renamed, removed, no longer, upgrade, older]
inferred: "The describe output around the error, and the name of the replacement command (the merged PR's diff was not shown)."
