# promtool test rules rules/tests/*.yaml
rule_files: [../kvdoctor.yaml]
evaluation_interval: 1m
tests:
  - name: one page for a root on two replicas, with its fix, and none for its symptom
    interval: 1m
    external_labels: {kvdoctor_docs: "https://wiki.example/kvdoctor"}
    input_series:
      - {series: 'kvdoctor_finding{instance="a",namespace="llm",workload="chat",subject="chat-0",check="daemon-missing",severity="critical",root="true"}', values: 1x10 stale}
      - {series: 'kvdoctor_finding{instance="b",namespace="llm",workload="chat",subject="chat-1",check="daemon-missing",severity="critical",root="true"}', values: 1x10 stale}
      - {series: 'kvdoctor_finding{instance="c",namespace="llm",workload="chat",subject="chat-2",check="daemon-missing",severity="warning",root="true"}', values: 1x10 stale}
      - {series: 'kvdoctor_finding{instance="a",namespace="llm",workload="chat",subject="chat-0",check="cache-degraded",severity="critical",root="false"}', values: 1x20}
      - {series: 'kvdoctor_finding{instance="a",namespace="llm",workload="chat",subject="chat-0",check="advice",severity="info",root="true"}', values: 1x20}
      - {series: 'kvdoctor_finding_info{instance="a",namespace="llm",workload="chat",check="daemon-missing",summary="No daemon runs.",fix="Start it."}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvdoctorCritical}
      - eval_time: 8m
        alertname: KvdoctorCritical
        exp_alerts:
          - exp_labels: {severity: critical, namespace: llm, workload: chat, check: daemon-missing}
            exp_annotations:
              summary: daemon-missing on chat
              description: No daemon runs.
              fix: Start it.
              runbook_url: https://wiki.example/kvdoctor/checks.md#daemon-missing
      - {eval_time: 8m, alertname: KvdoctorWarning}
      - {eval_time: 12m, alertname: KvdoctorCritical}

  - name: a warning waits, and has a fix even without its text
    interval: 1m
    input_series:
      - {series: 'kvdoctor_finding{workload="a \"b\"",subject="s",check="nothing-stored",severity="warning",root="true"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: KvdoctorWarning}
      - {eval_time: 6m, alertname: KvdoctorCritical}
      - eval_time: 6m
        alertname: KvdoctorWarning
        exp_alerts:
          - exp_labels: {severity: warning, workload: 'a "b"', check: nothing-stored}
            exp_annotations:
              summary: nothing-stored on a "b"
              description: The agent's /report has the evidence.
              fix: "Run: kvdoctor explain nothing-stored"
              runbook_url: docs/checks.md#nothing-stored

  - name: exhaustion warns, then pages once, and holds while the estimate wavers
    interval: 1m
    input_series:
      - {series: 'kvdoctor_memory_exhaustion_seconds{instance="a",workload="redis",subject="redis-0",resource="container_memory"}', values: 7200x19 1740 1900 1740 stale}
      - {series: 'kvdoctor_memory_exhaustion_seconds{instance="a",workload="redis",subject="redis-0",resource="host_memory"}', values: 9000x19 1790 1900 1790 stale}
      - {series: 'kvdoctor_memory_exhaustion_seconds{instance="a",workload="slow",subject="slow",resource="container_memory"}', values: 90000x40}
      - {series: 'kvdoctor_finding{workload="redis",subject="redis-0",check="memory-exhaustion-forecast",severity="critical",root="true"}', values: _x20 1x2 stale}
      - {series: 'kvdoctor_finding_info{workload="redis",check="memory-exhaustion-forecast",fix="Set maxmemory."}', values: _x20 1x5}
    alert_rule_test:
      - {eval_time: 5m, alertname: KvdoctorOOMLater}
      - {eval_time: 15m, alertname: KvdoctorOOMSoon}
      - eval_time: 15m
        alertname: KvdoctorOOMLater
        exp_alerts:
          - exp_labels: {severity: warning, workload: redis}
            exp_annotations:
              summary: redis reaches a limit in about 2h 0m 0s
              description: The container_memory of redis-0 keeps growing.
              fix: Bound the cache below the limit and let it evict, or raise the limit.
              runbook_url: docs/checks.md#memory-exhaustion-forecast
      - eval_time: 21m
        alertname: KvdoctorOOMSoon
        exp_alerts:
          - exp_labels: {severity: critical, workload: redis}
            exp_annotations:
              summary: redis reaches a limit in about 29m 0s
              description: The container_memory of redis-0 keeps growing.
              fix: Set maxmemory.
              runbook_url: docs/checks.md#memory-exhaustion-forecast
      - {eval_time: 22m, alertname: KvdoctorOOMLater}
      - {eval_time: 22m, alertname: KvdoctorCritical}
      - {eval_time: 26m, alertname: KvdoctorOOMSoon}

  - name: a filling maxmemory warns and does not page, and a quota does neither
    interval: 1m
    input_series:
      - {series: 'kvdoctor_memory_exhaustion_seconds{instance="a",workload="w",subject="s",resource="tenant_quota",name="t"}', values: 900x20}
      - {series: 'kvdoctor_memory_exhaustion_seconds{instance="a",workload="redis",subject="r",resource="store_memory"}', values: 900x20}
      - {series: 'kvdoctor_finding{workload="redis",subject="r",check="memory-exhaustion-forecast",severity="warning",root="true"}', values: 1x20}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing", alertname!="KvdoctorDown"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="KvdoctorOOMLater"}', value: 1}]

  - name: the cause of an exhaustion does not page a second time
    interval: 1m
    input_series:
      - {series: 'kvdoctor_memory_exhaustion_seconds{instance="a",workload="w",subject="s",resource="store_memory",name="machine"}', values: 900x20}
      - {series: 'kvdoctor_finding{workload="w",subject="s",check="redis-cannot-evict",severity="critical",root="true"}', values: 1x20}
      - {series: 'kvdoctor_finding{workload="w",subject="s",check="memory-exhaustion-forecast",severity="critical",root="false"}', values: 1x20}
      - {series: 'kvdoctor_finding_symptom{workload="w",check="redis-cannot-evict",symptom="memory-exhaustion-forecast"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="KvdoctorOOMSoon"}', value: 1}]}

  - name: a working agent is quiet, also with its clock behind or a long interval
    interval: 1m
    input_series:
      - {series: 'up{job="k",instance="a"}', values: 1x30}
      - {series: 'up{job="other",instance="x"}', values: 0x30}
      - {series: 'kvdoctor_build_info{job="k",instance="a"}', values: 1x30}
      - {series: 'kvdoctor_status{job="k",instance="a",status="unknown"}', values: 1 1 0x28}
      - {series: 'kvdoctor_source_up{job="k",instance="a",source="host"}', values: 0 0 1x28}
      - {series: 'kvdoctor_cycle_interval_seconds{job="k",instance="a"}', values: 15x30}
      - {series: 'kvdoctor_last_cycle_timestamp_seconds{job="k",instance="a"}', values: -9000+60x30}
      - {series: 'kvdoctor_cycle_interval_seconds{job="k",instance="b"}', values: 3600x30}
      - {series: 'kvdoctor_last_cycle_timestamp_seconds{job="k",instance="b"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 25m, alertname: KvdoctorBlind}
      - {eval_time: 25m, alertname: KvdoctorSourceDown}
      - {eval_time: 25m, alertname: KvdoctorStalled}
      - {eval_time: 25m, alertname: KvdoctorDown}

  - name: a blind agent alerts once, not for each source
    interval: 1m
    input_series:
      - {series: 'kvdoctor_status{job="k",instance="a",status="unknown"}', values: 1x30}
      - {series: 'kvdoctor_source_up{job="k",instance="a",source="kube"}', values: 0x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="KvdoctorBlind"}', value: 1}]}

  - name: an agent that waits for its target to start is neither blind nor missing a source
    interval: 1m
    input_series:
      - {series: 'kvdoctor_status{job="k",instance="a",status="unknown"}', values: 1x30}
      - {series: 'kvdoctor_starting_targets{job="k",instance="a"}', values: 1x20 0x10}
      - {series: 'kvdoctor_source_up{job="k",instance="b",source="lm://127.0.0.1:8080"}', values: 0x30}
      - {series: 'kvdoctor_starting_targets{job="k",instance="b"}', values: 1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 28m, exp_samples: [{labels: '{alertname="KvdoctorBlind"}', value: 1}]}

  - name: a dark source alerts unless it has a finding
    interval: 1m
    input_series:
      - {series: 'kvdoctor_source_up{job="k",instance="a",source="redis://r:6379"}', values: 0x30}
      - {series: 'kvdoctor_source_up{job="k",instance="a",source="http://e:8000"}', values: 0x30}
      - {series: 'kvdoctor_finding{job="k",instance="a",subject="http://e:8000",severity="critical",root="false"}', values: 1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="KvdoctorSourceDown"}', value: 1}]}

  - name: a stalled agent
    interval: 1m
    input_series:
      - {series: 'kvdoctor_cycle_interval_seconds{job="k",instance="a"}', values: 15x30}
      - {series: 'kvdoctor_last_cycle_timestamp_seconds{job="k",instance="a"}', values: 0+60x5 300x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 12m, exp_samples: [{labels: '{alertname="KvdoctorStalled"}', value: 1}]}

  - name: one agent of two cannot be scraped
    interval: 1m
    input_series:
      - {series: 'up{job="k",instance="a"}', values: 1 1 0x30}
      - {series: 'kvdoctor_build_info{job="k",instance="a"}', values: 1 1 stale}
      - {series: 'kvdoctor_last_cycle_timestamp_seconds{job="k",instance="b"}', values: 0+60x30}
    promql_expr_test:
      - expr: &down count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="KvdoctorDown",job="k"}', value: 1}]

  - name: no agent at all
    interval: 1m
    input_series: []
    promql_expr_test:
      - {expr: *down, eval_time: 15m, exp_samples: [{labels: '{alertname="KvdoctorDown"}', value: 1}]}

  - name: an agent stays down until it is back, or is no longer a target
    interval: 1m
    input_series:
      - {series: 'up{job="back",instance="a"}', values: 1 1 0x900 1x30}
      - {series: 'kvdoctor_build_info{job="back",instance="a"}', values: 1 1 stale _x900 1x30}
      - {series: 'up{job="removed",instance="a"}', values: 1 1 0x900 stale}
      - {series: 'kvdoctor_build_info{job="removed",instance="a"}', values: 1 1 stale}
      - {series: 'kvdoctor_last_cycle_timestamp_seconds{job="k",instance="b"}', values: 0+60x930}
    promql_expr_test:
      - expr: *down
        eval_time: 15h
        exp_samples:
          - {labels: '{alertname="KvdoctorDown",job="back"}', value: 1}
          - {labels: '{alertname="KvdoctorDown",job="removed"}', value: 1}
      - {expr: *down, eval_time: 15h5m, exp_samples: []}

  - name: neither a failed scrape nor a restart of the agent resolves a finding, and its cure does
    interval: 1m
    input_series:
      - {series: 'up{job="k",instance="a"}', values: 1x9 0 1x4 0x9 1x15}
      - {series: 'kvdoctor_cycles_total{job="k",instance="a"}', values: 5x9 stale 5x4 stale _x9 0 5x14}
      - {series: 'kvdoctor_finding{job="k",instance="a",workload="w",check="c",severity="critical",root="true"}', values: 1x9 stale 1x4 stale _x10 1x4 stale}
      - {series: 'kvdoctor_finding{job="k",instance="a",workload="w",check="d",severity="warning",root="true"}', values: 1x9 stale 1x4 stale _x10 1x4 stale}
    promql_expr_test:
      - expr: sum by (alertname) (count_over_time(ALERTS{alertstate="firing", alertname!="KvdoctorDown"}[24m30s]))
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KvdoctorCritical"}', value: 25}
          - {labels: '{alertname="KvdoctorWarning"}', value: 25}
      - {expr: *firing, eval_time: 34m, exp_samples: []}

  - name: a failed scrape does not resolve an exhaustion, or page for its cause
    interval: 1m
    input_series:
      - {series: 'up{job="k",instance="a"}', values: 1x9 0 1x5}
      - {series: 'kvdoctor_memory_exhaustion_seconds{job="k",instance="a",workload="w",resource="host_memory"}', values: 900x9 stale 900x5}
      - {series: 'kvdoctor_finding{job="k",instance="a",workload="w",check="c",severity="critical",root="true"}', values: 1x9 stale 1x5}
      - {series: 'kvdoctor_finding{job="k",instance="a",workload="w",check="memory-exhaustion-forecast",severity="critical",root="false"}', values: 1x9 stale 1x5}
      - {series: 'kvdoctor_finding_symptom{job="k",instance="a",workload="w",check="c",symptom="memory-exhaustion-forecast"}', values: 1x9 stale 1x5}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertname!="KvdoctorDown"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="KvdoctorOOMSoon"}', value: 1}]

  - name: a source that is down one scrape in three alerts, and one with a short outage or a rare miss does not
    interval: 1m
    input_series:
      - {series: 'kvdoctor_source_up{job="k",instance="a",source="flapping"}', values: 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0 1x10}
      - {series: 'kvdoctor_status{job="k",instance="a",status="unknown"}', values: 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0x10}
      - {series: 'kvdoctor_source_up{job="k",instance="a",source="restarted"}', values: 1x14 0x7 1x17}
      - {series: 'kvdoctor_source_up{job="k",instance="a",source="rare"}', values: 1x8 0 1x8 0 1x8 0 1x10}
    promql_expr_test:
      - expr: group by (source) (count_over_time(ALERTS{alertstate="firing", alertname="KvdoctorSourceDown"}[40m]))
        eval_time: 40m
        exp_samples: [{labels: '{source="flapping"}', value: 1}]
      - {expr: *firing, eval_time: 29m, exp_samples: [{labels: '{alertname="KvdoctorSourceDown"}', value: 1}]}
      - {expr: *firing, eval_time: 36m, exp_samples: []}
