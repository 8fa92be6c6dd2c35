services:
  worker:
    image: nvcr.io/nvidia/ai-dynamo/vllm-runtime:0.8.1
    network_mode: host
    ipc: host
    ulimits:
      memlock: -1
    environment:
      DYN_KVBM_CPU_CACHE_GB: "24"
      DYN_KVBM_DISK_CACHE_GB: "160"
    volumes:
      - /srv/models:/models:ro
    command: python3 -m dynamo.vllm --model /models/Qwen3-8B --connector kvbm --max-model-len 32768
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
