#!/bin/bash
# Same on 10.71.4.23 and 10.71.4.24. sglang 0.5.7, mooncake-transfer-engine 0.3.7.post2
export SGLANG_HICACHE_MOONCAKE_CONFIG_PATH=/etc/serving/mooncake.json
exec python -m sglang.launch_server --model-path /models/Qwen3-8B --host 0.0.0.0 --port 30000 \
  --page-size 64 --enable-hierarchical-cache --hicache-ratio 2 \
  --hicache-mem-layout page_first --hicache-storage-backend mooncake
