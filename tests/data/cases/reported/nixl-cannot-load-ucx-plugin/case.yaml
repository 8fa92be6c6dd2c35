source: https://github.com/ai-dynamo/nixl/issues/1561
explanation: NIXL cannot load its UCX plug-in, because the plug-in's folder and UCX's libraries are not on the search
  paths.
alarm: true
mentions:
- [ucx]
- [plugin, plug-in, library path, LD_LIBRARY_PATH]
