#!/usr/bin/env bash
# ./launch.sh prefill   on kestrel-11 (10.42.7.11)
# ./launch.sh decode    on kestrel-12 (10.42.7.12)
set -euo pipefail
ROLE=$1
source /opt/llm/venv/bin/activate
export UCX_NET_DEVICES=all
export UCX_TLS=all
export VLLM_NIXL_SIDE_CHANNEL_PORT=5610
export GLOO_SOCKET_IFNAME=bond0
export NCCL_SOCKET_IFNAME=bond0

vllm serve /srv/weights/DeepSeek-V2-Lite-Chat \
  --served-model-name dsv2-lite \
  --host 0.0.0.0 --port 8310 \
  --trust-remote-code \
  --data-parallel-size 2 --enable-expert-parallel \
  --max-model-len 16384 \
  --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_both"}' \
  2>&1 | tee "/var/log/llm/${ROLE}.log"
