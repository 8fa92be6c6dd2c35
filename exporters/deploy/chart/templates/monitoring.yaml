{{- /* rules/ and dashboards/ are links to the repository's own, which `helm package` copies in. */}}
{{- $name := include "kvdoctor.name" . }}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (include "kvdoctor.labels" . | fromYaml) .Values.podMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "kvdoctor.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: kvdoctor, interval: {{ .Values.interval }}}
{{- if .Values.podMonitor.sidecars }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-sidecars
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (include "kvdoctor.labels" . | fromYaml) .Values.podMonitor.labels | toJson }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels: {kvdoctor-sidecar: "true"}
  podMetricsEndpoints:
    - {port: kvdoctor, interval: {{ .Values.interval }}}
{{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- $groups := (.Files.Get "rules/kvdoctor.yaml" | fromYaml).groups }}
{{- if not $groups }}{{ fail "the chart's rules/ is empty: install from a whole checkout, or from `helm package`" }}{{ end }}
{{- if .Values.prometheusRule.upstream }}
{{- $groups = concat $groups (.Files.Get "rules/upstream.yaml" | fromYaml).groups }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (include "kvdoctor.labels" . | fromYaml) .Values.prometheusRule.labels | toJson }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard-{{ base $path | trimSuffix ".json" | replace "_" "-" }}
  namespace: {{ $.Release.Namespace }}
  labels: {{ merge (include "kvdoctor.labels" $ | fromYaml) $.Values.dashboards.labels | toJson }}
data:
  kvdoctor-{{ base $path }}: {{ $.Files.Get $path | toJson }}
{{- end }}
{{- end }}
