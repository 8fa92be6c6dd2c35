"""SGLang on the CPU, serving a small model."""

from .lmcache import engine_environment
from .place import installed
from .server import HOST, HttpServer


class SGLang(HttpServer):
    """SGLang with its metrics on, and `api_key`. `arguments` are further flags."""

    api_key = "key-of-the-lab"
    start_seconds = 900

    def __init__(self, *arguments, **options):
        super().__init__("sglang", ready_path="/health", **options)
        settings = {
            "GLOO_SOCKET_IFNAME": "lo",
            "HOME": self.folder,
            "PYTHONPATH": installed("sglang"),
            "SGLANG_HOST_IP": HOST,
            "SGLANG_USE_CPU_ENGINE": 1,
        }
        self.env = engine_environment() | settings | self.env
        self.command = [
            *(installed("engine/bin/python"), "-m", "sglang.launch_server", "--model-path", installed("model")),
            *("--host", HOST, "--port", self.port, "--device", "cpu", "--dtype", "float32", "--enable-metrics"),
            *("--attention-backend", "torch_native", "--skip-server-warmup", "--disable-overlap-schedule"),
            *("--disable-decode-cuda-graph", "--disable-prefill-cuda-graph"),
            *("--max-total-tokens", 4096, "--context-length", 2048, "--api-key", self.api_key),
            *arguments,
        ]

    def complete(self, prompt, max_tokens=1):
        body = {"model": "default", "prompt": prompt, "max_tokens": max_tokens, "temperature": 0}
        headers = {"Authorization": f"Bearer {self.api_key}"}
        return self.request("POST", "/v1/completions", json=body, headers=headers, timeout=280).json()
