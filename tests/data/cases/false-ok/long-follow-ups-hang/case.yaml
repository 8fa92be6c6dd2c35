source: https://github.com/vllm-project/vllm/issues/45388
explanation: vLLM 0.22 admits several async KV loads from the offloading connector without reserving the blocks each needs
  to finish prefill; together they hold the pool, none can be scheduled or preempted, and the scheduler deadlocks. Upgrade
  to a build with PR 44560.
alarm: true
inferred: The scenario is from the duplicate issue 45387 and the confirmation that PR 44560 fixes it from PR 45406. Flags,
  stats lines and the KV usage figure are inferred from the mechanism.
first: [requests-queueing]
