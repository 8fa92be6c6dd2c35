# Model-written case and labels.
source: https://github.com/vllm-project/production-stack/issues/407
explanation: "With vllmConfig.v1 unset, the chart passes the V0 connector (LMCacheConnector) while the image starts the V1 engine, which asserts on the connector class. Set vllmConfig.v1: 0 (the maintainer's fix), or use a chart whose engine and connector versions match (LMCacheConnectorV1)."
alarm: true
mentions:
  - ["v0", "lmcacheconnectorv1", "vllm_use_v1", "vllmconfig.v1"]
  - ["connector"]
inferred: "The excerpt showed only the maintainer's answer. The values, image tag and vLLM version are inferred; the traceback is rebuilt from other reports of the same mismatch on vLLM 0.8.5, with approximate line numbers."
