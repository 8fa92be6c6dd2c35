local_cpu: false
max_local_cpu_size: 0
enable_nixl: true
nixl_role: receiver
nixl_receiver_host: localhost
nixl_receiver_port: 55555
nixl_buffer_size: 1073741824
nixl_buffer_device: cuda
