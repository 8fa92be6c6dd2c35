chunk_size: 256
local_cpu: true
max_local_cpu_size: 10
remote_url: redis://kv-redis:6379
