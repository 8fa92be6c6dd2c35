- op: add
  path: /spec/template/metadata/labels/kvdoctor-sidecar
  value: "true"
- op: add
  path: /spec/template/spec/containers/-
  value:
    name: kvdoctor
    image: kvdoctor
    # A pod is ready only while all of its containers run. So there are no probes, and the shell outlives the agent.
    command:
      - /bin/sh
      - -c
      - trap exit TERM; while :; do kvdoctor serve --listen=:9817 & wait; sleep 10 & wait; done
    ports:
      - {name: kvdoctor, containerPort: 9817}
    # The other components change the first two by position.
    env:
      - {name: KVDOCTOR_URL, value: "http://127.0.0.1:8000"}
      - {name: NVIDIA_VISIBLE_DEVICES, value: void}
      - name: POD_NAMESPACE
        valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
      - name: APP_NAME
        valueFrom: {fieldRef: {fieldPath: "metadata.labels['app.kubernetes.io/name']"}}
      - {name: KVDOCTOR_WORKLOAD, value: $(POD_NAMESPACE)/$(APP_NAME)}
      # An engine refuses connections until its model is loaded.
      - {name: KVDOCTOR_STARTUP_GRACE, value: 30m}
    # Requests equal limits, so that a Guaranteed pod stays Guaranteed.
    resources:
      requests: {cpu: 200m, memory: 256Mi}
      limits: {cpu: 200m, memory: 256Mi}
    securityContext:
      runAsNonRoot: true
      runAsUser: 65532
      runAsGroup: 65532
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
