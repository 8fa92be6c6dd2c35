#!/bin/bash
# ai-dynamo main of late April 2026, vLLM 0.20.0
# Follow-up turns land on either worker about equally often and TTFT is no better than with round-robin.
MODEL=nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16
export PYTHONHASHSEED=0
python -m dynamo.frontend --router-mode kv --http-port 8400 &
for i in 0 1; do
  CUDA_VISIBLE_DEVICES=$i DYN_SYSTEM_PORT=$((8410 + i)) python -m dynamo.vllm --model $MODEL \
    --trust-remote-code --max-model-len 65536 --enable-prefix-caching --no-disable-hybrid-kv-cache-manager \
    --kv-events-config "{\"enable_kv_cache_events\":true,\"publisher\":\"zmq\",\"topic\":\"kv-events\",\"endpoint\":\"tcp://*:$((21400 + i))\"}" \
    > worker$i.log 2>&1 &
done
wait
