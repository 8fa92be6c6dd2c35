source: https://github.com/ai-dynamo/dynamo/issues/14416
explanation: vLLM 0.26 packs K and V into one tensor, and LMCache 0.5.2's in-process connector restores it wrongly without
  an error.
alarm: true
mentions:
- [layout, packed, fused, corrupt, wrong]
- [lmcache]
