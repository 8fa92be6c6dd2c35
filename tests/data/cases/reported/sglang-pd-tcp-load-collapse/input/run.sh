#!/usr/bin/env bash
# image: sglang nightly of 2026-07-10, mooncake-transfer-engine-cuda13 0.3.11.post1
set -eu
MODEL=/mnt/ckpt/Qwen3-32B
CUDA_VISIBLE_DEVICES=0,1 python3 -m sglang.launch_server --model-path $MODEL --tp-size 2 \
  --host 0.0.0.0 --port 32100 --disaggregation-mode prefill \
  --disaggregation-transfer-backend mooncake_tcp --disaggregation-bootstrap-port 8998 > prefill.log 2>&1 &
CUDA_VISIBLE_DEVICES=2,3 python3 -m sglang.launch_server --model-path $MODEL --tp-size 2 \
  --host 0.0.0.0 --port 32200 --disaggregation-mode decode \
  --disaggregation-transfer-backend mooncake_tcp > decode.log 2>&1 &
python3 -m sglang_router.launch_router --pd-disaggregation --port 8080 \
  --prefill http://10.62.4.17:32100 8998 --decode http://10.62.4.17:32200
