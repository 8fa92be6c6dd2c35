services:
  llm:
    image: vllm/vllm-openai:v0.5.4
    ipc: host
    command: --model /models/Llama-3.1-70B-Instruct -tp 4 --enable-chunked-prefill --kv-cache-dtype fp8
