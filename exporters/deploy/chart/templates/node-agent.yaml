{{- $agent := .Values.nodeAgent }}
{{- if $agent.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "kvdoctor.name" . }}-node
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kvdoctor.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "kvdoctor.selector" . | nindent 6 }}
      app.kubernetes.io/component: node-agent
  template:
    metadata:
      labels:
        {{- include "kvdoctor.labels" . | nindent 8 }}
        app.kubernetes.io/component: node-agent
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with $agent.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson $agent.nodeSelector }}
      tolerations: {{ toJson $agent.tolerations }}
      containers:
        - {{ include "kvdoctor.container" . | indent 10 | trim }}
          args:
            - serve
            - --listen=:{{ .Values.port }}
            - --interval={{ .Values.interval }}
            - --host
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: {{ $agent.nvml | ternary "all" "void" }}}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- range $agent.env }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson $agent.resources }}
          securityContext:
            # Another user's /proc/PID/environ and /proc/PID/root need these two, which only root keeps.
            runAsUser: 0
            capabilities: {drop: [ALL], add: [SYS_PTRACE, DAC_READ_SEARCH]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
{{- end }}
