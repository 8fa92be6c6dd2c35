{{- $agent := .Values.clusterAgent }}
{{- $name := include "kvdoctor.name" . }}
{{- if $agent.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kvdoctor.labels" . | nindent 4 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "kvdoctor.selector" . | nindent 6 }}
      app.kubernetes.io/component: cluster-agent
  template:
    metadata:
      labels:
        {{- include "kvdoctor.labels" . | nindent 8 }}
        app.kubernetes.io/component: cluster-agent
      annotations:
        checksum/settings: {{ $agent.settings | sha256sum | quote }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson $agent.nodeSelector }}
      tolerations: {{ toJson $agent.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - {{ include "kvdoctor.container" . | indent 10 | trim }}
          args:
            - --config=/etc/kvdoctor/kvdoctor.toml
            - serve
            - --listen=:{{ .Values.port }}
            - --interval={{ .Values.interval }}
            - {{ empty $agent.namespace | ternary "--all-namespaces" (printf "--namespace=%s" $agent.namespace) }}
            - --max-pods={{ $agent.maxPods }}
            {{- with $agent.prometheusUrl }}
            - {{ printf "--prometheus=%s" . | quote }}
            {{- end }}
            {{- if $agent.events }}
            - --kube-events
            {{- end }}
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{ toJson $agent.env }}
          resources: {{ toJson $agent.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/kvdoctor, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: {{ $name }}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kvdoctor.labels" . | nindent 4 }}
data:
  kvdoctor.toml: {{ quote $agent.settings }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kvdoctor.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "kvdoctor.selector" . | nindent 4 }}
    app.kubernetes.io/component: cluster-agent
  ports:
    - {name: http, port: {{ .Values.port }}, targetPort: kvdoctor}
{{- end }}
