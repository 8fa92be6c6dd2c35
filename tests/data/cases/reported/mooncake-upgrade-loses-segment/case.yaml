source: https://github.com/kvcache-ai/Mooncake/issues/2177
explanation: After an upgrade of the transfer engine, registration finds no local segment, so the peer's buffers are never
  published. The decode server is not dead.
alarm: true
mentions:
- [mooncake, transfer engine]
- [segment, regist]
