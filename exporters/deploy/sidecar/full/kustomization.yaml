# After `restricted`: the sidecar also sees its pod's processes, their variables and cgroups, and the GPUs' state.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, labelSelector: "app.kubernetes.io/component in (serving-engine, cache-server)"}
    patch: |-
      - {op: test, path: /spec/template/spec/containers/-1/name, value: kvdoctor}
      - {op: add, path: /spec/template/spec/shareProcessNamespace, value: true}
      - {op: add, path: /spec/template/spec/containers/-1/env/-, value: {name: KVDOCTOR_HOST, value: "true"}}
      - op: replace
        path: /spec/template/spec/containers/-1/securityContext
        # Another user's /proc/PID/environ and /proc/PID/root need these two capabilities, which only root keeps.
        value:
          runAsNonRoot: false
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL], add: [SYS_PTRACE, DAC_READ_SEARCH]}
          seccompProfile: {type: RuntimeDefault}
  # The engine's port now comes from its process. NVML comes without CUDA, and no GPU is requested.
  - target: {kind: Deployment, labelSelector: app.kubernetes.io/component=serving-engine}
    patch: |-
      - {op: replace, path: /spec/template/spec/containers/-1/env/0/value, value: ""}
      - {op: replace, path: /spec/template/spec/containers/-1/env/1/value, value: all}
      - op: add
        path: /spec/template/spec/containers/-1/env/-
        value: {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
