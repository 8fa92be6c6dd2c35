apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rag-prod
resources:
  - ../base
images:
  - name: ghcr.io/llm-d/llm-d-cuda
    newTag: v0.5.0
patches:
  - target:
      kind: Deployment
      name: rag-model-server
    patch: |-
      - op: replace
        path: /spec/template/spec/containers/0/args
        value:
          - |
            exec vllm serve Qwen/Qwen3-14B --port 8000 --max-num-seqs 256 \
              --kv-transfer-config '{"kv_connector":"OffloadingConnector","kv_role":"kv_both","kv_connector_extra_config":{"num_cpu_blocks":26000}}'
      - op: add
        path: /spec/template/spec/containers/0/resources/limits/memory
        value: 160Gi
