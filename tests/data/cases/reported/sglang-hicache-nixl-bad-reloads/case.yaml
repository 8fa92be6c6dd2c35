source: https://github.com/sgl-project/sglang/pull/10969
explanation: >-
  In this version the HiCache NIXL backend leaves the tensor-parallel rank out of its file names, so all four ranks
  overwrite one file and reload another rank's KV. Upgrade to a release with the fix and clear the storage directory.
alarm: true
mentions:
  - [rank, tensor parallel, tensor-parallel, tp_size, tp-size]
  - [overwrit, collid, collision, same file, same key, file name, naming]
inferred: >-
  The affected release (from the date of the fix), the other package versions and the operator's symptom; the
  pull request states only that reloaded data is corrupt when TP is above 1.
