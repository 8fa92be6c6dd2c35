source: https://github.com/ai-dynamo/dynamo/issues/11473
explanation: >-
  DYN_ROUTER_MODE=kv only makes the frontend consume KV events; the vLLM workers have no --kv-events-config and
  publish none, so the router never sees their real cache contents. Add --kv-events-config with
  enable_kv_cache_events true to the workers.
alarm: true
mentions:
  - [kv-events-config, kv events, kv-events, kv_events, enable_kv_cache_events, kv cache events]
inferred: >-
  The image version and the operator's symptom. The excerpt shows a closed issue that quotes the project's docs
  for the cause, but not the closing change.
