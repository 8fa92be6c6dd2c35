export LMCACHE_USE_LAYERWISE=True LMCACHE_MAX_LOCAL_CPU_SIZE=60
vllm serve meta-llama/Llama-3.1-8B-Instruct --kv-transfer-config '{"kv_connector":"LMCacheConnectorV1","kv_role":"kv_both"}'
