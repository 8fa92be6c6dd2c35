apiVersion: apps/v1
kind: Deployment
metadata: {name: prefill}
spec:
  replicas: 4
  template:
    spec:
      containers:
      - name: modelserver
        image: lmsysorg/sglang:v0.5.16
        command: [python3, -m, sglang.launch_server]
        args: [--model-path=openai/gpt-oss-120b, --host=0.0.0.0, --tp-size=1, --disaggregation-mode=prefill, --disaggregation-transfer-backend=nixl]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: decode}
spec:
  template:
    spec:
      containers:
      - name: modelserver
        image: lmsysorg/sglang:v0.5.16
        command: [python3, -m, sglang.launch_server]
        args: [--model-path=openai/gpt-oss-120b, --host=0.0.0.0, --tp-size=4, --disaggregation-mode=decode, --disaggregation-transfer-backend=nixl]
