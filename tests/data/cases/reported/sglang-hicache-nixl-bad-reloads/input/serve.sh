#!/bin/bash
source /opt/venvs/docqa/bin/activate
exec python3 -m sglang.launch_server \
  --model-path /data/hf/Qwen2.5-32B-Instruct \
  --tp-size 4 --port 9300 --page-size 64 \
  --enable-hierarchical-cache --hicache-ratio 2 \
  --hicache-write-policy write_through \
  --hicache-storage-backend nixl \
  --hicache-storage-prefetch-policy wait_complete \
  --enable-cache-report
