python -m sglang.launch_server --model-path /m/Qwen2.5-14B-Instruct --tp-size 2 --chunked-prefill-size 4096 \
  --attention-backend flashinfer --enable-mixed-chunk --page-size 16 --enable-cache-report
