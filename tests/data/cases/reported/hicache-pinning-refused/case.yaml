source: https://github.com/sgl-project/sglang/issues/7666
explanation: The driver refuses to pin HiCache's host pool in one allocation. The GPU is not at fault.
alarm: true
mentions:
- [pin, page-locked]
- [host, hicache]
