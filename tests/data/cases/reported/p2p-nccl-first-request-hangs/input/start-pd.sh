#!/bin/bash
M=Qwen/Qwen2.5-3B-Instruct
python3 disagg_proxy_p2p_nccl_xpyd.py > proxy.log 2>&1 &

CUDA_VISIBLE_DEVICES=2 vllm serve $M --port 21100 --enforce-eager --max-model-len 8192 \
  --gpu-memory-utilization 0.85 --enable-log-requests \
  --kv-transfer-config '{"kv_connector":"P2pNcclConnector","kv_role":"kv_producer","kv_buffer_size":"1e9","kv_port":"23100","kv_connector_extra_config":{"proxy_ip":"10.8.3.40","proxy_port":"30001","http_port":"21100","send_type":"PUT_ASYNC","nccl_num_channels":"8","mem_pool_size_gb":"4"}}' \
  > prefill.log 2>&1 &

CUDA_VISIBLE_DEVICES=3 vllm serve $M --port 21200 --enforce-eager --max-model-len 8192 \
  --gpu-memory-utilization 0.7 --enable-log-requests \
  --kv-transfer-config '{"kv_connector":"P2pNcclConnector","kv_role":"kv_consumer","kv_buffer_size":"6e9","kv_port":"23200","kv_connector_extra_config":{"proxy_ip":"10.8.3.40","proxy_port":"30001","http_port":"21200","send_type":"PUT_ASYNC","nccl_num_channels":"8","mem_pool_size_gb":"4"}}' \
  > decode.log 2>&1 &
wait
