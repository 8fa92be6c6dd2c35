export DYN_KVBM_CPU_CACHE_GB=100 DYN_KVBM_DISK_CACHE_GB=400 DYN_KVBM_DISK_CACHE_DIR=/lustre/kvbm DYN_KVBM_DISK_ZEROFILL_FALLBACK=true
python -m dynamo.vllm --model Qwen/Qwen3-8B --connector kvbm
