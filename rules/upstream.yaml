# Alerts on engines' and caches' own metrics, for clusters with no agent yet. They see symptoms, not causes: beside
# kvdoctor.yaml they alert twice for one fault. Runbook links start with the external label `kvdoctor_docs`.
groups:
  - name: kvdoctor.upstream
    rules:
      # Only LMCache's internal API server has this gauge; vLLM's page does not.
      - alert: LMCacheDegraded
        expr: count by (cluster, namespace, job) (lmcache:lmcache_is_healthy == 0)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'LMCache is degraded in {{ $labels.job }}'
          description: It skips every lookup and store, so each prompt is computed in full while /health stays 200.
          fix: Restore the remote backend that the engine's log names. Run kvdoctor check on that log for the cause.
          runbook_url: '{{ or $externalLabels.kvdoctor_docs "docs" }}/checks.md#cache-degraded'

      - alert: LMCacheLoadsFailing
        expr: |
          1 - sum by (cluster, namespace, job) (rate(lmcache:num_hit_tokens_total[10m]))
            / sum by (cluster, namespace, job) (rate(lmcache:num_requested_tokens_total[10m]))
          > 0.2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'LMCache fails to load {{ $value | humanizePercentage }} of the tokens it finds in {{ $labels.job }}'
          description: Those tokens are recomputed, or their requests fail, as kv_load_failure_policy says.
          fix: Check that the remote store is up and has room. Set kv_load_failure_policy to recompute so that requests survive.
          runbook_url: '{{ or $externalLabels.kvdoctor_docs "docs" }}/agent.md#alerts-without-the-agent'

      # The counter of completed stores does not exist until one succeeds.
      - alert: LMCacheL2StoresFailing
        expr: |
          sum by (cluster, namespace, job) (rate(lmcache_mp_l2_store_submitted_objects_chunks_total[5m])) / 2 > 0
          unless
          sum by (cluster, namespace, job) (rate(lmcache_mp_l2_store_completed_objects_chunks_total[5m]))
          >= sum by (cluster, namespace, job) (rate(lmcache_mp_l2_store_submitted_objects_chunks_total[5m])) / 2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Most stores to L2 fail in {{ $labels.job }}'
          description: The MP server reports itself healthy, but what leaves L1 is lost.
          fix: Check that the L2 store is up. A full Redis needs maxmemory-policy allkeys-lru.
          runbook_url: '{{ or $externalLabels.kvdoctor_docs "docs" }}/checks.md#l2-stores-failing'

      - alert: LMCacheWorkerNotRegistered
        expr: |
          sum by (cluster, namespace, job) (
            rate(lmcache_mp_lookup_early_exit_requests_total{reason="no_gpu_context"}[5m])
          ) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: 'The MP server of {{ $labels.job }} has no registered worker for its lookups'
          description: Every such lookup misses. It follows a restart of the server that the engine did not notice.
          fix: Restart the engines that use this server, so that they register again.
          runbook_url: '{{ or $externalLabels.kvdoctor_docs "docs" }}/checks.md#worker-not-registered'

      # Traffic that never repeats a prefix has no hits either, so this needs hits earlier in the day.
      - alert: VllmExternalCacheHitsStopped
        expr: |
          sum by (cluster, namespace, job) (increase(vllm:external_prefix_cache_queries_total[30m])) > 100000
          and sum by (cluster, namespace, job) (increase(vllm:external_prefix_cache_hits_total[30m])) == 0
          and sum by (cluster, namespace, job) (increase(vllm:external_prefix_cache_hits_total[1d])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'The external KV cache of {{ $labels.job }} has stopped hitting'
          description: It had hits within the last day, and none for the last 100,000 tokens or more.
          fix: Run kvdoctor probe cache against the engine, to tell a broken cache from traffic that does not repeat.
          runbook_url: '{{ or $externalLabels.kvdoctor_docs "docs" }}/checks.md#no-external-hits'

      # The baseline is the day that ended an hour ago, so a fault takes many hours to drag it down.
      - record: job:vllm_prompt_tokens_cached:rate10m
        expr: |
          sum by (cluster, namespace, job) (
            rate(vllm:prefix_cache_hits_total[10m])
            or label_replace(rate(vllm:external_prefix_cache_hits_total[10m]), "tier", "external", "", "")
          )
      - record: job:vllm_prompt_tokens:rate10m
        expr: sum by (cluster, namespace, job) (rate(vllm:prefix_cache_queries_total[10m]))
      - record: job:vllm_hit_ratio:baseline
        expr: |
          sum_over_time(job:vllm_prompt_tokens_cached:rate10m[1d] offset 1h)
          / sum_over_time(job:vllm_prompt_tokens:rate10m[1d] offset 1h)

      - alert: VllmHitRateFell
        expr: |
          job:vllm_prompt_tokens_cached:rate10m / job:vllm_prompt_tokens:rate10m < job:vllm_hit_ratio:baseline / 2
          and job:vllm_hit_ratio:baseline > 0.2
          and sum by (cluster, namespace, job) (increase(vllm:request_success_total[10m])) >= 50
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'The hit rate of {{ $labels.job }} has fallen to {{ $value | humanizePercentage }}'
          description: Over all tiers, that is less than half of what it was in the last day.
          fix: Run kvdoctor check with the addresses of the engine, the cache server and the store, to name the cause.
          runbook_url: '{{ or $externalLabels.kvdoctor_docs "docs" }}/checks.md#hit-rate-falling'

      - alert: LMCacheLookupsSlow
        expr: |
          sum by (cluster, namespace, job) (rate(vllm:lmcache_mp_lookup_duration_seconds_sum[5m]))
            / sum by (cluster, namespace, job) (rate(vllm:lmcache_mp_lookup_duration_seconds_count[5m]))
          > 0.25
          > 4 * sum by (cluster, namespace, job) (rate(vllm:lmcache_mp_lookup_duration_seconds_sum[1d] offset 1h))
            / sum by (cluster, namespace, job) (rate(vllm:lmcache_mp_lookup_duration_seconds_count[1d] offset 1h))
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Cache lookups of {{ $labels.job }} take {{ $value | humanizeDuration }}'
          description: That is over four times as long as in the last day, and every request waits for one.
          fix: Check the L2 store and the network to it. kvdoctor check with its address times it.
          runbook_url: '{{ or $externalLabels.kvdoctor_docs "docs" }}/checks.md#cache-tier-slow'

      - record: job:sglang_prompt_tokens_cached:rate10m
        expr: sum by (cluster, namespace, job) (rate(sglang:cached_tokens_total[10m]))
      - record: job:sglang_prompt_tokens:rate10m
        expr: sum by (cluster, namespace, job) (rate(sglang:prompt_tokens_total[10m]))
      - record: job:sglang_hit_ratio:baseline
        expr: |
          sum_over_time(job:sglang_prompt_tokens_cached:rate10m[1d] offset 1h)
          / sum_over_time(job:sglang_prompt_tokens:rate10m[1d] offset 1h)

      # After a restart the counter of cached tokens does not exist until the first hit.
      - alert: SglangHitRateFell
        expr: |
          (job:sglang_prompt_tokens_cached:rate10m or 0 * job:sglang_prompt_tokens:rate10m)
            / job:sglang_prompt_tokens:rate10m < job:sglang_hit_ratio:baseline / 2
          and job:sglang_hit_ratio:baseline > 0.2
          and sum by (cluster, namespace, job) (increase(sglang:num_requests_total[10m])) >= 50
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'The hit rate of {{ $labels.job }} has fallen to {{ $value | humanizePercentage }}'
          description: Over all tiers, that is less than half of what it was in the last day.
          fix: Run kvdoctor check with the addresses of the engine and of its store, to name the cause.
          runbook_url: '{{ or $externalLabels.kvdoctor_docs "docs" }}/checks.md#hit-rate-falling'

      - alert: MooncakePutsRefused
        expr: |
          sum by (cluster, namespace, job) (rate(master_put_start_alloc_failures_total[5m]))
            / sum by (cluster, namespace, job) (
              rate(master_put_start_requests_total[5m]) + rate(master_batch_put_start_items_total[5m])
            )
          > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value | humanizePercentage }} of the puts to {{ $labels.job }} find no room'
          description: Those values are dropped, while the master and the engines stay healthy.
          fix: Run kvdoctor check with the address of the master's metrics, to tell a full store from one with no memory.
          runbook_url: '{{ or $externalLabels.kvdoctor_docs "docs" }}/checks.md#mooncake-puts-refused'
