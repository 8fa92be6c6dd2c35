export DYN_KVBM_CPU_CACHE_GB=8
python -m dynamo.vllm --model Qwen/Qwen3-8B --kv-transfer-config '{"kv_connector":"DynamoConnector","kv_role":"kv_both","kv_connector_module_path":"kvbm.vllm_integration.connector"}'
