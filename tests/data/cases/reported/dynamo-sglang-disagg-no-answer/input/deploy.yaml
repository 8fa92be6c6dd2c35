apiVersion: nvidia.com/v1alpha1
kind: DynamoGraphDeployment
metadata:
  name: helpdesk
  namespace: inference
spec:
  services:
    Frontend:
      dynamoNamespace: helpdesk
      componentType: frontend
      replicas: 1
      extraPodSpec:
        mainContainer:
          image: registry.example.com/ml/sglang-runtime:0.6.0-sgl0.5.3.post1
    decode:
      dynamoNamespace: helpdesk
      componentType: worker
      subComponentType: decode
      replicas: 1
      resources:
        limits:
          gpu: "1"
      extraPodSpec:
        mainContainer:
          image: registry.example.com/ml/sglang-runtime:0.6.0-sgl0.5.3.post1
          command: [python3, -m, dynamo.sglang]
          args:
            - --model-path
            - Qwen/Qwen3-8B
            - --page-size
            - "16"
            - --tp
            - "1"
            - --skip-tokenizer-init
            - --disaggregation-mode
            - decode
            - --disaggregation-transfer-backend
            - nixl
            - --disaggregation-bootstrap-port
            - "14100"
    prefill:
      dynamoNamespace: helpdesk
      componentType: worker
      subComponentType: prefill
      replicas: 1
      resources:
        limits:
          gpu: "1"
      extraPodSpec:
        mainContainer:
          image: registry.example.com/ml/sglang-runtime:0.6.0-sgl0.5.3.post1
          command: [python3, -m, dynamo.sglang]
          args:
            - --model-path
            - Qwen/Qwen3-8B
            - --page-size
            - "16"
            - --tp
            - "1"
            - --skip-tokenizer-init
            - --disaggregation-mode
            - prefill
            - --disaggregation-transfer-backend
            - nixl
            - --disaggregation-bootstrap-port
            - "14100"
