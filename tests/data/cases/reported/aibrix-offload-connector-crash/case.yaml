source: https://github.com/vllm-project/aibrix/issues/1525
explanation: >-
  Stock vLLM does not have the AIBrix connector, and installing aibrix_kvcache does not register it; the connector comes
  with AIBrix's patch to vLLM. Use AIBrix's vLLM image, or build one with the patch for that vLLM version.
alarm: true
mentions:
  - [aibrix, aibrixoffloadingconnectorv1type1]
  - [patch, patched, image, registered, register, stock]
inferred: >-
  The maintainer's answer is a Dockerfile that the excerpt cuts off; that it applies the vLLM patch comes from the
  repository's patch files and AIBrix issue 2025. The thread gives only the last error line; the traceback is
  modelled on other reports and its line numbers are unchecked.
