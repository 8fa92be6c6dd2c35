export PYTHONHASHSEED=0 LMCACHE_LOCAL_CPU=True LMCACHE_MAX_LOCAL_CPU_SIZE=10 LMCACHE_REMOTE_URL=mooncakestore://master:50051/
vllm serve /models/qwen8b --kv-transfer-config '{"kv_connector":"LMCacheConnectorV1","kv_role":"kv_producer"}'
