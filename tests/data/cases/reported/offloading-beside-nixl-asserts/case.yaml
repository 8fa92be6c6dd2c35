source: https://github.com/vllm-project/vllm/issues/52170
explanation: The offloading connector's scheduler asserts while it builds store jobs, when it runs beside NIXL under MultiConnector.
alarm: true
mentions:
- [offload]
- [nixl, multiconnector]
