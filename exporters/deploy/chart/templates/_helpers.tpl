{{- define "kvdoctor.name" -}}
{{- (contains "kvdoctor" .Release.Name | ternary .Release.Name (printf "%s-kvdoctor" .Release.Name)) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "kvdoctor.selector" -}}
app.kubernetes.io/name: kvdoctor
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kvdoctor.labels" -}}
{{ include "kvdoctor.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* What both agents' containers share. */}}
{{- define "kvdoctor.container" -}}
name: kvdoctor
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
ports:
  - {name: kvdoctor, containerPort: {{ .Values.port }}}
startupProbe:
  httpGet: {path: /healthz, port: kvdoctor}
  periodSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: kvdoctor}
  periodSeconds: 30
  timeoutSeconds: 10
readinessProbe:
  httpGet: {path: /readyz, port: kvdoctor}
  timeoutSeconds: 10
{{- end }}
