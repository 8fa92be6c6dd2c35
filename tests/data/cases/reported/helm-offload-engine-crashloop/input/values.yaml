servingEngineSpec:
  runtimeClassName: ""
  modelSpec:
    - name: "helpdesk"
      repository: "lmcache/vllm-openai"
      tag: "latest"
      modelURL: "Qwen/Qwen2.5-7B-Instruct"
      replicaCount: 1
      requestCPU: 8
      requestMemory: "64Gi"
      requestGPU: 1
      pvcStorage: "60Gi"
      vllmConfig:
        enableChunkedPrefill: false
        enablePrefixCaching: false
        maxModelLen: 12288
      lmcacheConfig:
        enabled: true
        cpuOffloadingBufferSize: "24"
