source: https://github.com/llm-d/llm-d-inference-sim/pull/624
explanation: The engines publish KV events under their IP alone, but the scorer knows pods by IP and port, so every score
  is 0.
alarm: true
mentions:
- [topic]
- [port]
