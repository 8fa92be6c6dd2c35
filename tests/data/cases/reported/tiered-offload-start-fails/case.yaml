source: https://github.com/vllm-project/vllm/issues/44888
explanation: "The shared offload region is pre-faulted with madvise(MADV_POPULATE_WRITE), which host kernels before Linux 5.14 reject with EINVAL. Use a 5.14 or newer kernel, or a vLLM with the fallback of PR 51116."
alarm: true
mentions:
  - [kernel, "5.14", madv_populate_write]
inferred: "The host's exact kernel (the merged fix says older than 5.14), the Compose file and the start-up lines. The last traceback frame is taken from issue 46949; the middle frames are elided."
