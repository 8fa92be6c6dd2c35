source: https://github.com/LMCache/LMCache/issues/1467
explanation: Each TP rank evicts on its own, so the ranks report different hit counts, and this release raises on that.
alarm: true
mentions:
- [rank]
- [evict, differ, disagree]
