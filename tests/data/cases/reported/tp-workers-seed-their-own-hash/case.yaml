source: https://github.com/LMCache/LMCache/issues/1739
explanation: Without PYTHONHASHSEED the workers and the lookup client start their hash chains from different values, so
  what is stored on disk is never found.
alarm: true
mentions:
- [PYTHONHASHSEED]
