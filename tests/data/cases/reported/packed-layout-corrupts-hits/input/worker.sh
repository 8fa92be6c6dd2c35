PYTHONHASHSEED=0 LMCACHE_MAX_LOCAL_CPU_SIZE=40 python -m dynamo.vllm --model Qwen/Qwen3-8B --kv-transfer-config '{"kv_connector":"LMCacheConnectorV1","kv_role":"kv_both"}'
