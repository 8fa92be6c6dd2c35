apiVersion: apps/v1
kind: Deployment
metadata:
  name: archive-reader
  namespace: inference
spec:
  replicas: 1
  selector:
    matchLabels: {app: archive-reader}
  template:
    metadata:
      labels: {app: archive-reader}
    spec:
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.22.0
          args:
            - /weights/DeepSeek-V4-Flash
            - --served-model-name=archive-reader
            - --trust-remote-code
            - --tokenizer-mode=deepseek_v4
            - --tensor-parallel-size=4
            - --enable-expert-parallel
            - --kv-cache-dtype=fp8
            - --block-size=256
            - --max-num-batched-tokens=8192
            - --gpu-memory-utilization=0.92
            - --enable-prefix-caching
            - --speculative-config
            - '{"method":"mtp","num_speculative_tokens":2}'
            - --kv-offloading-backend=native
            - --kv-offloading-size=240
          resources:
            limits: {nvidia.com/gpu: 4, memory: 800Gi, cpu: "64"}
          volumeMounts:
            - {name: weights, mountPath: /weights}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: weights
          persistentVolumeClaim: {claimName: weights-ro}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 320Gi}
