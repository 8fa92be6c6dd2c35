services:
  llm:
    image: vllm/vllm-openai:v0.22.0
    shm_size: 64gb
    ports: ["8600:8000"]
    volumes:
      - /nvme0/models:/models:ro
      - /nvme1/kvtier:/kvtier
    environment:
      PYTHONHASHSEED: "0"
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 2, capabilities: [gpu]}
    command:
      - /models/Qwen3-32B
      - --tensor-parallel-size=2
      - --max-model-len=32768
      - --kv-transfer-config
      - '{"kv_connector":"OffloadingConnector","kv_role":"kv_both","kv_connector_extra_config":{"spec_name":"TieringOffloadingSpec","cpu_bytes_to_use":51539607552,"secondary_tiers":[{"type":"fs_python","root_dir":"/kvtier"}]}}'
