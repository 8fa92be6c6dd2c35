source: https://github.com/llm-d/llm-d/issues/2433
explanation: SGLang cannot move a sliding-window model's state between prefill and decode servers of different TP sizes,
  so requests hang.
alarm: true
mentions:
- [tp size, tp-size, tensor parallel, tensor-parallel]
- [differ, same, equal]
