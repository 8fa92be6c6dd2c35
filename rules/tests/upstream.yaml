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

  - name: hit rate
    interval: 1m
    input_series:
      - {series: 'vllm:request_success_total{job="broken"}', values: 0+10x150}
      - {series: 'vllm:prefix_cache_queries_total{job="broken"}', values: 0+10000x150}
      - {series: 'vllm:prefix_cache_hits_total{job="broken"}', values: 0+8000x100 800000+1000x50}
      - {series: 'vllm:request_success_total{job="moved"}', values: 0+10x150}
      - {series: 'vllm:prefix_cache_queries_total{job="moved"}', values: 0+10000x150}
      - {series: 'vllm:prefix_cache_hits_total{job="moved"}', values: 0+8000x100 800000+1000x50}
      - {series: 'vllm:external_prefix_cache_hits_total{job="moved"}', values: 0x100 0+7000x50}
      - {series: 'vllm:request_success_total{job="quiet"}', values: 0+10x100 1000+1x50}
      - {series: 'vllm:prefix_cache_queries_total{job="quiet"}', values: 0+10000x100 1000000+1000x50}
      - {series: 'vllm:prefix_cache_hits_total{job="quiet"}', values: 0+8000x100 800000x50}
    promql_expr_test:
      - {expr: *firing, eval_time: 140m, exp_samples: [{labels: '{alertname="VllmHitRateFell",job="broken"}', value: 1}]}

  - name: lookup time
    interval: 1m
    input_series:
      - {series: 'vllm:lmcache_mp_lookup_duration_seconds_count{job="broken"}', values: 0+100x150}
      - {series: 'vllm:lmcache_mp_lookup_duration_seconds_sum{job="broken"}', values: 0+2x100 200+100x50}
      - {series: 'vllm:lmcache_mp_lookup_duration_seconds_count{job="long-prompts"}', values: 0+100x150}
      - {series: 'vllm:lmcache_mp_lookup_duration_seconds_sum{job="long-prompts"}', values: 0+60x150}
    promql_expr_test:
      - {expr: *firing, eval_time: 140m, exp_samples: [{labels: '{alertname="LMCacheLookupsSlow",job="broken"}', value: 1}]}

  - name: SGLang's hit rate
    interval: 1m
    input_series:
      - {series: 'sglang:num_requests_total{job="broken"}', values: 0+10x150}
      - {series: 'sglang:prompt_tokens_total{job="broken"}', values: 0+10000x150}
      - {series: 'sglang:cached_tokens_total{job="broken",cache_source="device"}', values: 0+8000x100}
      - {series: 'sglang:num_requests_total{job="moved"}', values: 0+10x150}
      - {series: 'sglang:prompt_tokens_total{job="moved"}', values: 0+10000x150}
      - {series: 'sglang:cached_tokens_total{job="moved",cache_source="device"}', values: 0+8000x100 800000+1000x50}
      - {series: 'sglang:cached_tokens_total{job="moved",cache_source="host"}', values: 0x100 0+7000x50}
    promql_expr_test:
      - {expr: *firing, eval_time: 140m, exp_samples: [{labels: '{alertname="SglangHitRateFell",job="broken"}', value: 1}]}

  - name: Mooncake's puts
    interval: 1m
    input_series:
      - {series: 'master_put_start_requests_total{job="broken"}', values: 0x30}
      - {series: 'master_batch_put_start_items_total{job="broken"}', values: 0+100x30}
      - {series: 'master_put_start_alloc_failures_total{job="broken"}', values: 0+40x30}
      - {series: 'master_put_start_requests_total{job="sound"}', values: 0+10x30}
      - {series: 'master_batch_put_start_items_total{job="sound"}', values: 0+1000x30}
      - {series: 'master_put_start_alloc_failures_total{job="sound"}', values: 0+5x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 25m, exp_samples: [{labels: '{alertname="MooncakePutsRefused",job="broken"}', value: 1}]}
