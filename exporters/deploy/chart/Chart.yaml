apiVersion: v2
name: kvdoctor
description: Finds out why an LLM KV cache (vLLM, LMCache and their stores) is failing silently
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.25.0-0"
