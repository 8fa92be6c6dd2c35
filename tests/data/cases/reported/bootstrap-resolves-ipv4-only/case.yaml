source: https://github.com/ai-dynamo/dynamo/pull/3019
explanation: The prefill handler resolves --dist-init-addr with an IPv4-only call, and the name has only an IPv6 record.
alarm: true
mentions:
- [ipv6, ipv4]
