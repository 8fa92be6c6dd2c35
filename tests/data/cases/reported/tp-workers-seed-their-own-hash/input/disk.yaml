chunk_size: 256
local_cpu: false
max_local_cpu_size: 5
local_disk: file:///nvme/kv/
max_local_disk_size: 200
