source: https://github.com/llm-d/llm-d/pull/770
explanation: >-
  The vLLM 0.14 in the new llm-d image replaced OffloadingConnector's num_cpu_blocks with cpu_bytes_to_use, and the
  manifest still has the old key. Replace it with cpu_bytes_to_use, in bytes.
alarm: true
mentions:
  - [cpu_bytes_to_use]
  - [num_cpu_blocks, renamed, replaced]
inferred: The llm-d image tag, and the log lines and logger line numbers around the last frame and the exception.
