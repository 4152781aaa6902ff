apiVersion: v2
name: warmpath
description: A cache-aware router for LLM inference, in front of your engines or its own workers
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
keywords: [llm, inference, router, vllm, sglang]
