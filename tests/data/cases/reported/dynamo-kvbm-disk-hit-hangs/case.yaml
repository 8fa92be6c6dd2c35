source: https://github.com/ai-dynamo/dynamo/issues/6032
explanation: >-
  KVBM's disk cache file lies on the container's overlayfs, where cuFile finds no block device, so GDS registration
  fails and every disk-to-GPU load hangs. Put the disk cache on a mounted, block-backed volume (merged in pull 10649).
alarm: true
mentions:
  - [gds, cufile, gpudirect]
  - [overlay, volume, block device, filesystem, file system, dyn_kvbm_disk_cache_dir]
inferred: >-
  The image version and Compose form. The cufile.log wording comes from other reports of the same cuFile error,
  and the KVBM error line and source line numbers from a later Dynamo report.
