"""Writing one deployment in each of the formats that kvdoctor reads."""

import shlex

import yaml


def _exports(env):
    return [f"{name}={value}" for name, value in (env or {}).items()]


def compose(**services):
    """A service is its command line, or a dict of Compose keys with `run` for the command line."""
    listed = {}
    for name, service in services.items():
        keys = dict(service) if isinstance(service, dict) else {"run": service}
        program, *arguments = shlex.split(keys.pop("run"))
        listed[name] = {"image": "registry.example.com/llm:1", "entrypoint": [program], "command": arguments} | keys
    return {"compose.yaml": yaml.safe_dump({"services": listed})}


def docker_run(image, command, *options, env=None):
    program, *arguments = shlex.split(command)
    variables = [word for pair in _exports(env) for word in ("-e", pair)]
    return shlex.join(["docker", "run", "-d", *options, *variables, "--entrypoint", program, image, *arguments])


def shell(*commands, env=None, name="start.sh"):
    exports = [f"export {shlex.quote(pair)}" for pair in _exports(env)]
    return {name: "\n".join(["#!/bin/bash", *exports, *commands, ""])}


def unit(command, *directives, env=None, name="llm.service"):
    variables = [f"Environment={shlex.quote(pair)}" for pair in _exports(env)]
    return {name: "\n".join(["[Unit]", "[Service]", *variables, *directives, f"ExecStart={command}", ""])}


def describe(image, command, *lines, env=None, name="tutor-0"):
    """`kubectl describe pod`. `lines` are further fields of the container."""
    fields = [
        f"Image:  {image}",
        "Command:",
        *(f"  {word}" for word in shlex.split(command)),
        *lines,
        "Environment:",
        *(f"  {key}:  {value}" for key, value in (env or {}).items()),
    ]
    head = [
        f"Name:  {name}",
        "Namespace:  school",
        "Node:  n1/192.0.2.9",
        "Labels:  app=tutor",
        "Containers:",
        "  main:",
    ]
    return {"describe.txt": "\n".join([*head, *(f"    {field}" for field in fields), ""])}


def helm_values(tag, *, top=None, **model):
    spec = {"name": "tutor", "repository": "lmcache/vllm-openai", "tag": tag, "modelURL": "org/Gemma-9B"}
    spec |= {"replicaCount": 1, "requestGPU": 1, "requestMemory": "64Gi"} | model
    return {"values.yaml": yaml.safe_dump({"servingEngineSpec": {"modelSpec": [spec]}} | (top or {}))}


def pasted(*blocks):
    """A bug report. Each block is text, or the files of another format."""
    texts = [text for block in blocks for text in (block.values() if isinstance(block, dict) else [block])]
    fenced = [f"This is what we have:\n\n```\n{text.strip()}\n```\n" for text in texts]
    return {"report.md": "\n".join(["## It does not work\n", *fenced])}


def pip(**versions):
    return {"pip.txt": "".join(f"{name.replace('_', '-')}=={version}\n" for name, version in versions.items())}
