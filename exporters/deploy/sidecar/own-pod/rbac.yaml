# RBAC cannot say "its own pod": this covers the namespace, and every container that runs as this account.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kvdoctor-sidecar
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kvdoctor-sidecar
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kvdoctor-sidecar}
subjects:
  - {kind: ServiceAccount, name: default}
