chunk_size: 256
local_cpu: false
gds_path: /mnt/gds/kv
cufile_buffer_size: 4096
