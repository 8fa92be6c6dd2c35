apiVersion: apps/v1
kind: Deployment
metadata: {name: air-prefill, namespace: chat}
spec:
  replicas: 1
  selector: {matchLabels: {app: air-prefill}}
  template:
    metadata: {labels: {app: air-prefill}}
    spec:
      hostNetwork: true
      containers:
        - name: sglang
          image: lmsysorg/sglang:v0.5.6.post2
          command: [sh, -c]
          args:
            - >-
              python3 -m sglang.launch_server --model-path /weights/GLM-4.5-Air-FP8 --tp-size 2
              --host 0.0.0.0 --port 8410 --disaggregation-mode prefill --disaggregation-ib-device mlx5_2
              --mem-fraction-static 0.85 --chunked-prefill-size 16384
          securityContext: {privileged: true}
          resources: {limits: {nvidia.com/gpu: 2}}
          volumeMounts: [{name: weights, mountPath: /weights}, {name: shm, mountPath: /dev/shm}]
      volumes:
        - {name: weights, persistentVolumeClaim: {claimName: weights}}
        - {name: shm, emptyDir: {medium: Memory}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: air-decode, namespace: chat}
spec:
  replicas: 1
  selector: {matchLabels: {app: air-decode}}
  template:
    metadata: {labels: {app: air-decode}}
    spec:
      hostNetwork: true
      containers:
        - name: sglang
          image: lmsysorg/sglang:v0.5.6.post2
          command: [sh, -c]
          args:
            - >-
              python3 -m sglang.launch_server --model-path /weights/GLM-4.5-Air-FP8 --tp-size 2
              --host 0.0.0.0 --port 8420 --disaggregation-mode decode --disaggregation-ib-device mlx5_2
              --mem-fraction-static 0.82 --max-running-requests 64 --speculative-algorithm EAGLE
              --speculative-num-steps 3 --speculative-eagle-topk 1 --speculative-num-draft-tokens 4
          securityContext: {privileged: true}
          resources: {limits: {nvidia.com/gpu: 2}}
          volumeMounts: [{name: weights, mountPath: /weights}, {name: shm, mountPath: /dev/shm}]
      volumes:
        - {name: weights, persistentVolumeClaim: {claimName: weights}}
        - {name: shm, emptyDir: {medium: Memory}}
