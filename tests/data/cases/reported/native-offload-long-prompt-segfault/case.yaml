source: https://github.com/vllm-project/vllm/issues/44780
explanation: "The offloading scheduler mishandles the MTP/EAGLE draft KV groups, which on long contexts gives out-of-range block ids and a segfault in the batched copy. Upgrade to a vLLM with PR 44784, or do not combine MTP with native offloading."
alarm: true
mentions:
  - [mtp, speculative, eagle, draft]
  - [offload]
inferred: "That merged PR 44784 is this issue's fix (same day, flags and stack; the excerpt did not show the link), and the cause is the PR description's. The manifest and the lines around the segfault."
