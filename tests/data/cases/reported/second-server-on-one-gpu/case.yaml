source: https://github.com/vllm-project/vllm/pull/18974
explanation: "This version's V1 memory profiler charges all memory in use on the GPU, the first server's included, to the second server's gpu_memory_utilization budget, which leaves nothing for KV blocks. Give the second server the cumulative fraction (about 0.85), or upgrade to a release with the fix."
alarm: true
mentions:
  - [other process, another process, other instance, another instance, other server, another server, first server, first instance, other engine, another engine, same gpu, shared gpu, cumulative]
inferred: "The operator's setup and first traceback frames follow issue 19125, whose excerpt did not show its resolution; the cause and workaround are the merged PR's. The version is inferred from the date."
