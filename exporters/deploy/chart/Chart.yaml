apiVersion: v2
name: kvdoctor
description: Finds out why an LLM KV cache (vLLM, LMCache and their stores) is failing silently
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
