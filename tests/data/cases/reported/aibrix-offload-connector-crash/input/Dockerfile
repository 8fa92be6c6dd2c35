FROM vllm/vllm-openai:v0.9.2
RUN pip install --no-cache-dir aibrix_kvcache
ENV AIBRIX_KV_CACHE_OL_L1_CACHE_ENABLED=1 AIBRIX_KV_CACHE_OL_L1_CACHE_CAPACITY_GB=24
CMD ["--model", "/weights/Mistral-7B-Instruct-v0.3", "--max-model-len", "16384", "--kv-transfer-config", "{\"kv_connector\":\"AIBrixOffloadingConnectorV1Type1\",\"kv_role\":\"kv_both\"}"]
