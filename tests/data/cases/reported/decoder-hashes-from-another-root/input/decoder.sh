LMCACHE_CONFIG_FILE=decoder.yaml vllm serve /m/llama8b --port 8200 --kv-transfer-config '{"kv_connector":"LMCacheConnectorV1","kv_role":"kv_consumer"}'
