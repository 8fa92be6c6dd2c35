# After `restricted`: the sidecar also reads its own pod's spec, status and log from the API server.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - target: {kind: Deployment, labelSelector: "app.kubernetes.io/component in (serving-engine, cache-server)"}
    patch: |-
      - {op: test, path: /spec/template/spec/containers/-1/name, value: kvdoctor}
      - op: add
        path: /spec/template/spec/containers/-1/env/-
        value: {name: KVDOCTOR_POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
  # The engine's port now comes from its spec.
  - target: {kind: Deployment, labelSelector: app.kubernetes.io/component=serving-engine}
    patch: |-
      - {op: replace, path: /spec/template/spec/containers/-1/env/0/value, value: ""}
