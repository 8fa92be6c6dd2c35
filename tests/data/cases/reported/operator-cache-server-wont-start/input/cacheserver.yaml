apiVersion: production-stack.vllm.ai/v1alpha1
kind: CacheServer
metadata:
  name: support-kv
  namespace: assistants
spec:
  replicas: 1
  deploymentStrategy: Recreate
  port: 8100
  image:
    registry: docker.io
    name: lmcache/vllm-openai:v0.3.14
    pullPolicy: IfNotPresent
  resources:
    cpu: "4"
    memory: 96Gi
