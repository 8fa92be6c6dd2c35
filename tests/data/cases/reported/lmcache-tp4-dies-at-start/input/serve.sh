#!/bin/bash
export LMCACHE_CONFIG_FILE=/etc/llm/lmcache.yaml
export VLLM_WORKER_MULTIPROC_METHOD=spawn
export PYTHONHASHSEED=0
exec vllm serve /data/models/Llama-3.3-70B-Instruct \
  --port 8250 --tensor-parallel-size 4 --max-model-len 24000 --gpu-memory-utilization 0.9 \
  --kv-transfer-config '{"kv_connector":"LMCacheConnectorV1","kv_role":"kv_both"}'
