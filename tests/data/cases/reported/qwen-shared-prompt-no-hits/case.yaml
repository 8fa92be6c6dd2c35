source: https://github.com/vllm-project/vllm/issues/42317
explanation: "In Mamba align mode the recurrent state is saved only at the last block boundary of a prefill step (token 7392 here), which lies in each request's unique suffix, so the shared prefix never has a state to resume from although it spans five blocks. Upgrade to a build with shared-prefix (Marconi-style) admission, PR 37898."
first: [hybrid-state-skips-shared-prefix]
mentions:
  - [align, mamba, hybrid]
  - [checkpoint, snapshot, last block, suffix, marconi, "37898", prefill step, end of the prompt]
inferred: "The release (0.20.1, from the report's date), the flags, the start-up lines and the metrics page."
