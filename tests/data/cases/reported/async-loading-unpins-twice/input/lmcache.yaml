chunk_size: 256
local_cpu: true
max_local_cpu_size: 20
local_disk: file:///data/kv/
max_local_disk_size: 500
enable_async_loading: true
