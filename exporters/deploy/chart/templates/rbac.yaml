{{- $agent := .Values.clusterAgent }}
{{- $account := include "kvdoctor.name" . }}
{{- $name := printf "%s-%s" $account .Release.Namespace }}
{{- $kind := empty $agent.namespace | ternary "ClusterRole" "Role" }}
{{- if $agent.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kvdoctor.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $agent.namespace }}
  namespace: {{ . }}
  {{- end }}
  labels: {{- include "kvdoctor.labels" . | nindent 4 }}
# No Secrets, and no pods/proxy: inside the cluster, pods are scraped directly.
rules:
  - apiGroups: [""]
    resources: [pods, configmaps, services, events]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [list]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [list, watch]
  - apiGroups: [inference.sagemaker.aws.amazon.com]
    resources: [inferenceendpointconfigs]
    verbs: [list, watch]
  - apiGroups: [production-stack.vllm.ai]
    resources: [vllmruntimes, cacheservers, vllmrouters]
    verbs: [list, watch]
  - apiGroups: [lmcache.lmcache.ai]
    resources: [lmcacheengines]
    verbs: [list, watch]
  - apiGroups: [serving.kserve.io]
    resources: [inferenceservices, llminferenceservices]
    verbs: [list, watch]
  - apiGroups: [orchestration.aibrix.ai]
    resources: [stormservices, rayclusterfleets]
    verbs: [list, watch]
  - apiGroups: [nvidia.com]
    resources: [dynamographdeployments]
    verbs: [list, watch]
  {{- if $agent.events }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with $agent.namespace }}
  namespace: {{ . }}
  {{- end }}
  labels: {{- include "kvdoctor.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace }}}
{{- end }}
