source: https://github.com/LMCache/LMCache/pull/1133
explanation: Prefill and decode start their hashes from different random roots, so decode never finds what arrived, and
  its buffer fills.
alarm: true
mentions:
- [PYTHONHASHSEED, hash]
