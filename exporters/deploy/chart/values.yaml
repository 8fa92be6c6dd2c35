image:
  # No image is published: build one and push it to your registry. See docs/deployment.md.
  repository: kvdoctor
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

port: 9817
interval: 15s

# One pod that watches the API server, and reads the logs and metrics of engines and cache servers.
clusterAgent:
  enabled: true
  # A namespace to confine the agent and its rights to. Empty means all namespaces.
  namespace: ""
  # How many pods have their log and metrics read. Settings and status are read of all.
  maxPods: 100
  # Where cAdvisor's series are, for a cluster without metrics-server.
  prometheusUrl: ""
  # Write a Kubernetes Event when a finding opens. This adds the only right that is not read-only.
  events: false
  # The contents of kvdoctor.toml: thresholds and suppressions.
  settings: ""
  extraArgs: []
  # Such as OTEL_EXPORTER_OTLP_ENDPOINT.
  env: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {cpu: "1", memory: 512Mi}
  nodeSelector: {}
  tolerations: []

# A pod on each node, for host memory, cgroups, /dev/shm and GPUs. It runs as root in the node's PID namespace.
nodeAgent:
  enabled: false
  # Lets the NVIDIA runtime mount NVML. No GPU is requested, so none is taken from an engine.
  nvml: true
  # Such as nvidia, where that is not the default runtime.
  runtimeClassName: ""
  extraArgs: []
  env: []
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    limits: {cpu: 500m, memory: 256Mi}
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

# These two need the Prometheus Operator's CRDs. `labels` are those that your Prometheus selects.
podMonitor:
  enabled: false
  # Also scrape kvdoctor's sidecars, in every namespace.
  sidecars: true
  labels: {}
prometheusRule:
  enabled: false
  # Also alert on vLLM's and LMCache's own metrics. Where an agent watches them too, one fault then alerts twice.
  upstream: false
  labels: {}

# A ConfigMap for each dashboard, labelled for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  labels:
    grafana_dashboard: "1"
