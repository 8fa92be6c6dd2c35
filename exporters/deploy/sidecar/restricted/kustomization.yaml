# kvdoctor beside each engine and cache server of production-stack's chart (0.1.10 or later), asking it on loopback.
# These are JSON patches, because a merge patch would put the sidecar first and make it kubectl's default container.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, labelSelector: "app.kubernetes.io/component in (serving-engine, cache-server)"}
    path: container.yaml
  - target: {kind: Deployment, labelSelector: app.kubernetes.io/component=cache-server}
    patch: |-
      - {op: replace, path: /spec/template/spec/containers/-1/env/0/value, value: "lm://127.0.0.1:8080"}
