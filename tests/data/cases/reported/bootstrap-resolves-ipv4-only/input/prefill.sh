python -m dynamo.sglang --model-path /m/r1 --disaggregation-mode prefill --host :: --dist-init-addr prefill-0.v6.example.net:29500 --nnodes 2 --node-rank 0 --tp 16
