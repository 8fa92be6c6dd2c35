apiVersion: nvidia.com/v1alpha1
kind: DynamoGraphDeployment
metadata:
  name: helpdesk-llm
  namespace: serving-eu
spec:
  services:
    Frontend:
      componentType: frontend
      replicas: 1
      envs:
        - name: DYN_ROUTER_MODE
          value: kv
      extraPodSpec:
        mainContainer:
          image: nvcr.io/nvidia/ai-dynamo/vllm-runtime:1.1.1
    VllmDecodeWorker:
      componentType: worker
      replicas: 6
      envFromSecret: hub-credentials
      resources:
        limits:
          gpu: "1"
      extraPodSpec:
        mainContainer:
          image: nvcr.io/nvidia/ai-dynamo/vllm-runtime:1.1.1
          workingDir: /workspace
          command: [python3, -m, dynamo.vllm]
          args:
            - --model
            - Qwen/Qwen3-14B
            - --block-size
            - "64"
            - --max-model-len
            - "32768"
            - --gpu-memory-utilization
            - "0.9"
            - --enable-prefix-caching
