source: https://github.com/vllm-project/vllm/issues/42839
explanation: "Each engine appends its own random suffix to the request id and P2pNcclConnector keys tensors by that id, so decode waits forever for a key that prefill never sent. Set VLLM_DISABLE_REQUEST_ID_RANDOMIZATION=1 on both engines, or use another connector."
alarm: true
mentions:
  - [request id, request_id, request-id]
  - [random, suffix, vllm_disable_request_id_randomization]
inferred: "The logs (connector lines checked against source). The cause and version come from the linked PR 42931, which was closed unmerged; the workaround was confirmed in ovg-project/kvcached PR 327."
