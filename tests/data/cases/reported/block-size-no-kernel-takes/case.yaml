source: https://github.com/vllm-project/vllm/issues/42510
explanation: The command line accepts a block size of 8, but the attention backend only takes multiples of 16.
alarm: true
mentions:
- [block-size, block size, block_size]
