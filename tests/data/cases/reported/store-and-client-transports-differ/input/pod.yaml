apiVersion: v1
kind: Pod
metadata: {name: sglang}
spec:
  containers:
  - name: sglang
    image: lmsysorg/sglang:v0.5.2
    command: [python3, -m, sglang.launch_server, --host, 0.0.0.0, --model-path, /models/qwen, --page-size, "64", --enable-hierarchical-cache, --hicache-storage-backend, mooncake]
    env:
    - {name: MOONCAKE_GLOBAL_SEGMENT_SIZE, value: "0"}
    - {name: MOONCAKE_TE_META_DATA_SERVER, value: "etcd://etcd:2379"}
    - {name: MOONCAKE_PROTOCOL, value: rdma}
    - {name: MOONCAKE_MASTER, value: "etcd://etcd:2379"}
