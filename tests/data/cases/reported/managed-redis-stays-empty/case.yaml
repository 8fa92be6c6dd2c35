# Model-written case and labels.
source: https://github.com/LMCache/LMCache/issues/929
explanation: "The managed Redis accepts only TLS, and LMCache connects in plain text through a redis:// URL, so every lookup and store is reset and counts as a miss. Use a rediss:// URL on an LMCache version that supports it."
alarm: true
mentions:
  - ["tls", "ssl", "rediss"]
inferred: "The excerpt showed the report and its closed state, not the closing comment; the fix is inferred from rediss:// support in LMCache's redis_adapter.py. The LMCache version is inferred from log line numbers."
