source: https://github.com/LMCache/LMCache/issues/230
explanation: The loader finds the system's older libnvJitLink before the one that torch's CUDA libraries were built with.
alarm: true
mentions:
- [nvjitlink]
- [LD_LIBRARY_PATH, older, version, mismatch, built]
