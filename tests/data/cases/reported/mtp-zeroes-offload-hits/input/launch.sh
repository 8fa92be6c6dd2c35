vllm serve Qwen/Qwen3.5-35B-A3B --enable-prefix-caching --kv-offloading-size 200 --speculative-config '{"method":"mtp","num_speculative_tokens":2}'
