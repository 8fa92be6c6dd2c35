export SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR=/nvme/hicache
python3 -m sglang.launch_server --model-path /m/Qwen3-32B --tp 2 --page-size 64 --log-level debug --enable-hierarchical-cache --hicache-ratio 1.2 \
  --hicache-storage-backend file --hicache-write-policy write_back --hicache-storage-prefetch-policy wait_complete
