#!/bin/bash
# sglang 0.4.9.post4, mooncake-transfer-engine 0.3.4.post2; 8x H100, 2 TB RAM
ulimit -l unlimited
M=/opt/hf/Llama-3.3-70B-Instruct-FP8
H=172.22.8.40
CUDA_VISIBLE_DEVICES=0,1,2,3 python -m sglang.launch_server --model-path $M --tp-size 4 \
  --disaggregation-mode prefill --host $H --port 31000 > prefill.log 2>&1 &
CUDA_VISIBLE_DEVICES=4,5,6,7 python -m sglang.launch_server --model-path $M --tp-size 4 \
  --disaggregation-mode decode --host $H --port 31001 > decode.log 2>&1 &
python -m sglang.srt.disaggregation.mini_lb --prefill http://$H:31000 --decode http://$H:31001 --host 0.0.0.0 --port 8100
