- id: kvdoctor
  name: kvdoctor
  description: Finds KV-cache faults in manifests, Helm values, compose files and launch scripts.
  entry: kvdoctor check --allow-empty
  language: python
  files: '(\.(ya?ml|json|sh|bash|sbatch|service|env|tf|ipynb|j2)|Dockerfile[^/]*|Makefile)$'
  # Files refer to one another, so they are given to one run.
  require_serial: true
