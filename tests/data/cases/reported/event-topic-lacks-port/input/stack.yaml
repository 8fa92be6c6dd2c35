apiVersion: apps/v1
kind: Deployment
metadata: {name: decode}
spec:
  replicas: 3
  template:
    spec:
      containers:
      - name: vllm
        image: vllm/vllm-openai:v0.26.0
        args:
        - Qwen/Qwen3-32B
        - --block-size=64
        - --kv-events-config
        - '{"enable_kv_cache_events":true,"publisher":"zmq","endpoint":"tcp://epp:5556","topic":"kv@$(POD_IP)@Qwen/Qwen3-32B"}'
        env:
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
---
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
- type: precise-prefix-cache-producer
  parameters:
    tokenProcessorConfig: {blockSizeTokens: 64}
    kvEventsConfig: {topicFilter: "kv@", zmqEndpoint: "tcp://*:5556"}
- type: prefix-cache-scorer
  parameters: {prefixMatchInfoProducerName: precise-prefix-cache-producer}
