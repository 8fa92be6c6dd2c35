source: https://github.com/vllm-project/production-stack/issues/617
explanation: The router's config watcher calls its service discovery with too few arguments, so the configured backends
  are never applied.
alarm: true
mentions:
- [config]
- [argument, release, version]
