source: https://github.com/LMCache/LMCache/issues/1337
explanation: The prefiller's transfer buffer has no free blocks, so it retries for ever and the request hangs.
alarm: true
mentions:
- [buffer]
- [full, size]
