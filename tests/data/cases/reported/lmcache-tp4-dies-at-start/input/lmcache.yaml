chunk_size: 256
local_cpu: true
max_local_cpu_size: 160
