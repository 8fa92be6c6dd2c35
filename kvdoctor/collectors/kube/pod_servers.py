"""The servers in a pod, asked as `--url` asks them: directly in the cluster, through the API server from outside."""

import httpx

from kvdoctor import limits
from kvdoctor.collectors.http_server import HttpServer
from kvdoctor.collectors.kube.api import ApiError, KubeApi
from kvdoctor.collectors.kube.resources import PODS, explain
from kvdoctor.collectors.network import Target, Unreachable
from kvdoctor.effective.addresses import Address, Protocol, find_listeners, is_loopback
from kvdoctor.errors import KvdoctorError
from kvdoctor.model import Component, Outcome, Role
from kvdoctor.options import Options


class _ThroughApiServer(httpx.BaseTransport):
    def __init__(self, api: KubeApi, namespace: str, target: str) -> None:
        self._api = api
        self._namespace = namespace
        self._path = f"{PODS.path(namespace, target)}/proxy"

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        body = bytearray()
        try:
            for chunk in self._api.stream(self._path + request.url.path):
                body += chunk
                if len(body) > limits.REPLY_BYTES:
                    break
        except ApiError as error:
            if error.relayed:
                return httpx.Response(error.status, stream=httpx.ByteStream(b""))
            raise Unreachable(Outcome.DENIED, explain(error, "get", "pods/proxy", self._namespace)) from None
        return httpx.Response(200, stream=httpx.ByteStream(bytes(body)))


def server_of(component: Component, api: KubeApi, options: Options) -> Target | None:
    """In the component's one pod, or None if it runs none. Raises KvdoctorError for one that cannot be asked."""
    wanted = Protocol.REDIS if component.role is Role.STORE else Protocol.HTTP
    listener = next((each for each in find_listeners(component) if each.protocol is wanted), None)
    if not listener or component.role is Role.ROUTER:
        return None
    instance = component.instances[0]
    beside_it = api.in_cluster and bool(options.pod)
    if is_loopback(listener.host) and not beside_it:
        raise KvdoctorError("it listens only on its pod's loopback; add the sidecar")
    host = listener.host if is_loopback(listener.host) else instance.address
    # Every target is `named_by` its component, so --token is never sent to a pod.
    if wanted is Protocol.REDIS:
        if not api.in_cluster:
            raise KvdoctorError("the API server relays only HTTP; use kubectl port-forward and --url redis://")
        from kvdoctor.collectors.redis_store import RedisStore

        address = Address("redis", host, listener.port)
        return RedisStore(f"redis://{address}", address, options, component.name)
    scheme = "https" if component.flag("ssl-certfile") else "http"
    address = Address(scheme, host, listener.port)
    transport = None
    if not api.in_cluster:
        transport = _ThroughApiServer(api, component.namespace, f"{scheme}:{instance.name}:{listener.port}")
    return HttpServer(f"{scheme}://{address}", address, options, component.name, transport)
