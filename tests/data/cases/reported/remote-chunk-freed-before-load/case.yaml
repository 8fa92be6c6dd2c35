source: https://github.com/LMCache/LMCache/issues/2238
explanation: A chunk that was fetched from the remote store is released before it is copied to the GPU, so the second
  identical request ends the engine.
alarm: true
mentions:
- [remote, mooncake]
- [chunk, memory_obj, tensor]
