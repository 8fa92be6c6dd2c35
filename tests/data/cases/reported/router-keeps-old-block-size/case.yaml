source: https://github.com/ai-dynamo/dynamo/pull/1233
explanation: A worker came back with another block size than the running KV router was made with, so the router matches
  nothing.
alarm: true
mentions:
- [block size, block_size, block-size]
- [router]
