export LMCACHE_CONFIG_FILE=disk.yaml
vllm serve Qwen/Qwen3-32B --tensor-parallel-size 2 --no-enable-prefix-caching --kv-transfer-config '{"kv_connector":"LMCacheConnectorV1","kv_role":"kv_both"}'
