# Alerts on the agent's metrics. docs/agent.md describes them.
# Runbook links start with the external label `kvdoctor_docs`: the URL at which you publish the docs folder.
groups:
  - name: kvdoctor.findings
    rules:
      # A failed scrape or a restart of the agent cures nothing, so its findings stand until it reports again.
      - record: instance:kvdoctor_finding:last_known
        expr: |
          kvdoctor_finding{severity!="info"} == 1
          or (instance:kvdoctor_finding:last_known and on (job, instance) (up == 0 or kvdoctor_cycles_total == 0))

      # The finding decides when exhaustion is critical, does not flap, and brings its fix.
      - record: workload:kvdoctor_memory_exhaustion_seconds:critical
        expr: |
          min by (cluster, namespace, workload) (
            min_over_time(kvdoctor_memory_exhaustion_seconds{resource!="tenant_quota"}[2m])
          )
          and on (cluster, namespace, workload) instance:kvdoctor_finding:last_known{check="memory-exhaustion-forecast", severity="critical"} == 1

      # Only roots alert, and replicas are counted, not listed. Exhaustion, with its cause, pages as KvdoctorOOMSoon.
      - alert: KvdoctorCritical
        expr: |
          count by (cluster, namespace, workload, check) (instance:kvdoctor_finding:last_known{root="true", severity="critical"} == 1)
          unless on (cluster, namespace, workload, check) (
            (instance:kvdoctor_finding:last_known{check="memory-exhaustion-forecast"}
              or last_over_time(kvdoctor_finding_symptom{symptom="memory-exhaustion-forecast"}[2m]))
            and on (cluster, namespace, workload) workload:kvdoctor_memory_exhaustion_seconds:critical
          )
        for: 1m
        labels:
          severity: critical
        annotations: &finding
          summary: '{{ $labels.check }} on {{ $labels.workload }}'
          description: >-
            {{ with printf "kvdoctor_finding_info{namespace=%q,workload=%q,check=%q}" $labels.namespace $labels.workload $labels.check | query -}}
            {{ . | first | label "summary" }}
            {{- else }}The agent's /report has the evidence.{{ end }}
          fix: >-
            {{ with printf "kvdoctor_finding_info{namespace=%q,workload=%q,check=%q}" $labels.namespace $labels.workload $labels.check | query -}}
            {{ . | first | label "fix" }}
            {{- else }}Run: kvdoctor explain {{ $labels.check }}{{ end }}
          runbook_url: '{{ or $externalLabels.kvdoctor_docs "docs" }}/checks.md#{{ $labels.check }}'

      - alert: KvdoctorWarning
        expr: |
          count by (cluster, namespace, workload, check) (
            instance:kvdoctor_finding:last_known{root="true", severity="warning", check!="memory-exhaustion-forecast"} == 1
          )
          unless on (cluster, namespace, workload, check) instance:kvdoctor_finding:last_known{root="true", severity="critical"} == 1
        for: 5m
        labels:
          severity: warning
        annotations: *finding

      # The agent has already waited for a sustained trend, so there is no `for`.
      - alert: KvdoctorOOMSoon
        expr: workload:kvdoctor_memory_exhaustion_seconds:critical
        labels:
          severity: critical
        annotations: &exhaustion
          summary: '{{ $labels.workload }} reaches a limit in about {{ $value | humanizeDuration }}'
          description: >-
            {{ with printf "bottomk(1, min_over_time(kvdoctor_memory_exhaustion_seconds{namespace=%q,workload=%q,resource!=\"tenant_quota\"}[2m]))" $labels.namespace $labels.workload | query -}}
            The {{ . | first | label "resource" }} of {{ . | first | label "subject" }} keeps growing.
            {{- end }}
          fix: >-
            {{ with printf "kvdoctor_finding_info{namespace=%q,workload=%q,check=\"memory-exhaustion-forecast\"}" $labels.namespace $labels.workload | query -}}
            {{ . | first | label "fix" }}
            {{- else }}Bound the cache below the limit and let it evict, or raise the limit.{{ end }}
          runbook_url: '{{ or $externalLabels.kvdoctor_docs "docs" }}/checks.md#memory-exhaustion-forecast'

      - alert: KvdoctorOOMLater
        expr: |
          min by (cluster, namespace, workload) (
            min_over_time(kvdoctor_memory_exhaustion_seconds{resource!="tenant_quota"}[2m])
          ) < 4 * 3600
          unless workload:kvdoctor_memory_exhaustion_seconds:critical
        for: 10m
        labels:
          severity: warning
        annotations: *exhaustion

  - name: kvdoctor.agent
    rules:
      - alert: KvdoctorBlind
        expr: |
          count by (cluster, namespace, job) (
            kvdoctor_status{status="unknown"} == 1 unless on (job, instance) kvdoctor_starting_targets > 0
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value }} kvdoctor agents of {{ $labels.job }} can examine nothing'
          description: Their silence does not mean that the cache is healthy.
          fix: Read not_checked in the agent's /report, and correct the address, credentials or permissions that it names.
          runbook_url: &agent_runbook '{{ or $externalLabels.kvdoctor_docs "docs" }}/agent.md#alerts'

      # One that fails a fifth of the time counts. One with a finding of its own already alerts through that.
      - alert: KvdoctorSourceDown
        expr: |
          count by (cluster, namespace, job, source) (
            (avg_over_time(kvdoctor_source_up[15m]) < 0.8 and min_over_time(kvdoctor_source_up[5m]) == 0)
            unless on (job, instance, source)
              label_replace(instance:kvdoctor_finding:last_known, "source", "$1", "subject", "(.+)")
            unless on (job, instance) min_over_time(kvdoctor_status{status="unknown"}[5m]) == 1
            unless on (job, instance) kvdoctor_starting_targets > 0
          )
        for: 12m
        labels:
          severity: warning
        annotations:
          summary: 'kvdoctor cannot read {{ $labels.source }}'
          description: Its faults go unseen, and its open findings cannot clear.
          fix: Read not_checked in the agent's /report. Give the agent access, or pass --no-follow for a backend that it cannot reach.
          runbook_url: *agent_runbook

      # Both conditions are needed: the first alone would fire for an agent whose clock is behind.
      - alert: KvdoctorStalled
        expr: |
          count by (cluster, namespace, job) (
            time() - kvdoctor_last_cycle_timestamp_seconds > 3 * kvdoctor_cycle_interval_seconds + 60
            and changes(kvdoctor_last_cycle_timestamp_seconds[3m]) == 0
          )
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value }} kvdoctor agents of {{ $labels.job }} have stopped diagnosing'
          description: They still answer scrapes, with old findings.
          fix: Look for cycle_failing in the agent's log, and restart it. A liveness probe on /healthz does that by itself.
          runbook_url: *agent_runbook

      # It renews itself, so an agent is remembered for as long as Prometheus tries to scrape it.
      - record: instance:kvdoctor:unscraped
        expr: |
          up == 0 and on (job, instance)
          (last_over_time(kvdoctor_build_info[6h]) or last_over_time(instance:kvdoctor:unscraped[6h]))

      - alert: KvdoctorDown
        expr: |
          count by (cluster, namespace, job) (instance:kvdoctor:unscraped)
          or on () absent(kvdoctor_last_cycle_timestamp_seconds)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A kvdoctor agent is not reporting
          description: New faults go unseen, and its alerts say only what it last reported.
          fix: Start the agent, and check that --listen names an address that Prometheus can reach. The default is loopback.
          runbook_url: *agent_runbook
