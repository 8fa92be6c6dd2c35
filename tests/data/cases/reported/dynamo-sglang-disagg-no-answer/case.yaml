source: https://github.com/ai-dynamo/dynamo/pull/3666
explanation: SGLang now binds the prefill bootstrap server to --host, which defaults to 127.0.0.1, and the manifest sets
  none, so the decode pod's connection to the prefill pod is refused. Add --host 0.0.0.0 to the workers.
alarm: true
inferred: The symptom and log; the pull request shows only the fix and names an SGLang change. The loopback binding is from
  sglang pull request 9931 and the error's wording from an SGLang 0.5.3 report. The fix also set the bootstrap port, which
  this manifest already has.
first: [listener-on-loopback]
