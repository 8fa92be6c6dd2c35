services:
  oss120:
    image: lmsysorg/sglang:v0.5.15
    container_name: oss120
    ipc: host
    mem_limit: 256g
    memswap_limit: 256g
    ports: ["30200:30200"]
    volumes: ["/data/weights:/weights:ro"]
    environment:
      SGLANG_ENABLE_UNIFIED_RADIX_TREE: "1"
    command: >
      python3 -m sglang.launch_server --model-path /weights/gpt-oss-120b
      --host 0.0.0.0 --port 30200 --tp 2 --page-size 64 --mem-fraction-static 0.86
      --enable-hierarchical-cache --hicache-size 90
      --hicache-io-backend direct --hicache-mem-layout page_first_direct
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 2, capabilities: [gpu]}
