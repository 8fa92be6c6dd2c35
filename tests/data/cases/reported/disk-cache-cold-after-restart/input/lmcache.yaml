chunk_size: 256
local_cpu: false
max_local_cpu_size: 8
local_disk: "file:///var/lib/faq-llm/kv/"
max_local_disk_size: 300
