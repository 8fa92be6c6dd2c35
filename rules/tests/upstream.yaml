# Each test has a job that is broken, and jobs that must stay quiet.
rule_files: [../upstream.yaml]
evaluation_interval: 1m
tests:
  - name: degraded
    interval: 1m
    input_series:
      - {series: 'lmcache:lmcache_is_healthy{job="broken",worker_id="0"}', values: 1 0x10}
      - {series: 'lmcache:lmcache_is_healthy{job="broken",worker_id="1"}', values: 1 0x10}
      - {series: 'lmcache:lmcache_is_healthy{job="blip",worker_id="0"}', values: 1 1 1 1 1 0 1x5}
    promql_expr_test:
      - expr: &firing count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="LMCacheDegraded",job="broken"}', value: 1}]

  - name: loads
    interval: 1m
    input_series:
      - {series: 'lmcache:num_requested_tokens_total{job="broken"}', values: 0+1000x30}
      - {series: 'lmcache:num_hit_tokens_total{job="broken"}', values: 0+100x30}
      - {series: 'lmcache:num_requested_tokens_total{job="restarted"}', values: 0+1000x15 0+1000x15}
      - {series: 'lmcache:num_hit_tokens_total{job="restarted"}', values: 0+990x15 0+990x15}
      - {series: 'lmcache:num_requested_tokens_total{job="idle"}', values: 500x30}
      - {series: 'lmcache:num_hit_tokens_total{job="idle"}', values: 0x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 25m, exp_samples: [{labels: '{alertname="LMCacheLoadsFailing",job="broken"}', value: 1}]}

  - name: L2 stores
    interval: 1m
    input_series:
      - {series: 'lmcache_mp_l2_store_submitted_objects_chunks_total{job="broken"}', values: 0+10x30}
      - {series: 'lmcache_mp_l2_store_completed_objects_chunks_total{job="broken"}', values: 0+10x5 50x25}
      - {series: 'lmcache_mp_l2_store_submitted_objects_chunks_total{job="never"}', values: 0+10x30}
      - {series: 'lmcache_mp_l2_store_submitted_objects_chunks_total{job="sound"}', values: 2+10x30}
      - {series: 'lmcache_mp_l2_store_completed_objects_chunks_total{job="sound"}', values: 0+10x30}
      - {series: 'lmcache_mp_l2_store_submitted_objects_chunks_total{job="idle"}', values: 9x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="LMCacheL2StoresFailing",job="broken"}', value: 1}
          - {labels: '{alertname="LMCacheL2StoresFailing",job="never"}', value: 1}

  - name: registration
    interval: 1m
    input_series:
      - {series: 'lmcache_mp_lookup_early_exit_requests_total{job="broken",reason="no_gpu_context"}', values: 0+5x30}
      - {series: 'lmcache_mp_lookup_early_exit_requests_total{job="cured",reason="no_gpu_context"}', values: 0 5x30}
      - {series: 'lmcache_mp_lookup_early_exit_requests_total{job="short",reason="empty_chunk_hashes"}', values: 0+5x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="LMCacheWorkerNotRegistered",job="broken"}', value: 1}]}

  - name: external hits
    interval: 1m
    input_series:
      - {series: 'vllm:external_prefix_cache_queries_total{job="broken"}', values: 0+10000x70}
      - {series: 'vllm:external_prefix_cache_hits_total{job="broken"}', values: 0+5000x10 50000x60}
      - {series: 'vllm:external_prefix_cache_queries_total{job="sound"}', values: 0+10000x70}
      - {series: 'vllm:external_prefix_cache_hits_total{job="sound"}', values: 0+5000x70}
      - {series: 'vllm:external_prefix_cache_queries_total{job="unique"}', values: 0+10000x70}
      - {series: 'vllm:external_prefix_cache_hits_total{job="unique"}', values: 0x70}
      - {series: 'vllm:external_prefix_cache_queries_total{job="idle"}', values: 0+10000x10 100000+10x60}
      - {series: 'vllm:external_prefix_cache_hits_total{job="idle"}', values: 0+5000x10 50000x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 65m, exp_samples: [{labels: '{alertname="VllmExternalCacheHitsStopped",job="broken"}', value: 1}]}
