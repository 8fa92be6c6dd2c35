# Alerts on vLLM's and LMCache's own metrics, for clusters with no agent yet. They see symptoms, not causes: beside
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
