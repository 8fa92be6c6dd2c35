source: https://github.com/ai-dynamo/dynamo/issues/2092
explanation: The worker's Python cannot import NIXL, which its connector needs.
alarm: true
mentions:
- [nixl]
- [install, import]
