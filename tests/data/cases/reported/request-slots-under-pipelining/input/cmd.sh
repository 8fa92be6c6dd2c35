python -m sglang.launch_server --model-path /m/Qwen2.5-7B-FP8 --pp-size 4 --max-running-requests 16
