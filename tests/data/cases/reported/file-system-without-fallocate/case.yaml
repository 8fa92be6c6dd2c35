source: https://github.com/ai-dynamo/dynamo/pull/2680
explanation: KVBM preallocates its disk tier with fallocate, which this file system lacks.
alarm: true
mentions:
- [file system, filesystem]
- [disk, path, fallocate]
