"""The routers of production-stack, llm-d and Dynamo."""
