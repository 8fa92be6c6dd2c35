docker run --gpus all --ipc host lmsysorg/sglang:v0.5.17 sglang serve --model-path /m/DeepSeek-V4 --tp 8 --host 0.0.0.0 --chunked-prefill-size 16384 --enable-hierarchical-cache
