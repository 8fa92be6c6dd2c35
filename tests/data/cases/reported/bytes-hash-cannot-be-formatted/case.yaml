source: https://github.com/LMCache/LMCache/issues/2166
explanation: The chosen hash algorithm gives bytes, and the key is formatted as a hexadecimal integer, so every remote
  write fails. Mooncake is not at fault.
alarm: true
mentions:
- [hash]
