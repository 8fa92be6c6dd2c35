source: https://github.com/LMCache/LMCache/issues/795
explanation: cuFile cannot register files on this mount, because GPUDirect Storage is not available for it in the container.
  Nothing is stored.
alarm: true
mentions:
- [gds, gpudirect, cufile]
- [file system, filesystem, mount, driver]
