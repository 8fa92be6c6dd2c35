source: https://github.com/ai-dynamo/dynamo/pull/9228
explanation: >-
  vLLM enlarges the attention block for the hybrid Mamba model, but Dynamo registers and relays with
  cache_config.block_size (16), so every KV event is dropped and the router sees no overlap. Use a Dynamo with the fix that takes the
  block size from the main attention group, with a vLLM that exposes that metadata.
alarm: true
mentions:
  - [block size, block-size, block_size]
  - [event, events, router, routing]
inferred: >-
  The exact model, versions, the 2176 figure, the warning's module path and the routing symptom. The pull request states the
  cause and fix; the warning's text is from Dynamo issue 5015 and the dropped events from issue 9376.
