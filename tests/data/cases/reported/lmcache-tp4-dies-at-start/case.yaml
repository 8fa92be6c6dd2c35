source: https://github.com/LMCache/LMCache/issues/949
explanation: "max_local_cpu_size applies to each tensor-parallel worker's LMCache engine, so four workers try to pin 640 GB on a 503 GB host and die at start-up. Lower it so that size times TP fits in RAM."
alarm: true
roots: 1
first: [cpu-cache-exceeds-host-memory]
mentions:
  - [max_local_cpu_size]
  - [per worker, per rank, each worker, each rank, per-worker, per-rank, 4 workers, 4 ranks, tensor parallel, tensor-parallel, "640"]
inferred: "The log lines other than the leaked shared_memory warning (LMCache lines follow issues 792 and 1088), and the vLLM version. The maintainer's answer was cut off after saying that TP 4 makes four engines."
