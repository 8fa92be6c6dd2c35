source: https://github.com/sgl-project/sglang/pull/17212
explanation: >-
  Speculative decoding is set on decode but not on prefill; for a non-MLA model, SGLang after 0.5.2 then transfers
  the V cache to the wrong place on decode. Give both sides the same speculative flags or upgrade to the January 2026 fix.
alarm: true
mentions:
  - [speculative, eagle, draft, mtp]
inferred: The exact release within the affected range, the Kubernetes form and the look of the wrong output.
