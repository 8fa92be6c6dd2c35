source: https://github.com/ai-dynamo/dynamo/pull/4508
explanation: KVBM fills its disk file through direct I/O from an unaligned buffer, which Lustre refuses.
alarm: true
mentions:
- [o_direct, direct i/o, align]
