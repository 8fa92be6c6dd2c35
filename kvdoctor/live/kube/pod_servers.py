"""The servers in a pod, asked as `--url` asks them: directly in the cluster, through the API server from outside."""

import re

from kvdoctor.errors import KvdoctorError
from kvdoctor.live.http import Reply, check_size
from kvdoctor.live.http_server import HttpServer
from kvdoctor.live.kube.api import ApiError, KubeApi
from kvdoctor.live.kube.resources import PODS, explain
from kvdoctor.live.network import Target, Unreachable
from kvdoctor.model import Component, Outcome, Role
from kvdoctor.model.options import Access
from kvdoctor.products.addresses import Address, find_listeners, is_loopback
from kvdoctor.products.base import Protocol

_DIAL_FAILURE = re.compile(r"error trying to reach service: (.*)")


def _not_reached(reason: str) -> Unreachable:
    """The API server answered, and says why the pod did not."""
    if "connection refused" in reason:
        return Unreachable(Outcome.REFUSED, "connection refused: nothing listens on its port yet, or any more")
    if "timeout" in reason or "timed out" in reason:
        return Unreachable(Outcome.TIMED_OUT, "the API server's connection to it timed out")
    return Unreachable(Outcome.BROKEN, f"the API server cannot reach it: {reason.rpartition(': ')[2]}")


class _ThroughApiServer:
    def __init__(self, api: KubeApi, namespace: str, target: str) -> None:
        self._api = api
        self._namespace = namespace
        self._path = f"{PODS.path(namespace, target)}/proxy"

    def __call__(self, route: str) -> Reply:
        body = bytearray()
        try:
            for chunk in self._api.stream(self._path + route):
                body += chunk
                check_size(len(body))
        except ApiError as error:
            if error.relayed:
                return Reply(error.status, "")
            if error.status == 503 and (failure := _DIAL_FAILURE.search(str(error))):
                raise _not_reached(failure[1]) from None
            raise Unreachable(Outcome.DENIED, explain(error, "get", "pods/proxy", self._namespace)) from None
        return Reply(200, body.decode(errors="replace"))


def server_of(component: Component, api: KubeApi, access: Access, beside_it: bool) -> Target | None:
    """In the component's one pod, or None if it runs none. Raises KvdoctorError for one that cannot be asked."""
    wanted = Protocol.REDIS if component.program in ("redis", "valkey") else Protocol.HTTP
    listener = next((each for each in find_listeners(component) if each.protocol is wanted), None)
    if not listener or component.role is Role.ROUTER:
        return None
    instance = component.instances[0]
    if is_loopback(listener.host) and not beside_it:
        raise KvdoctorError("it listens only on its pod's loopback; add the sidecar")
    host = listener.host if is_loopback(listener.host) else instance.address
    # Every target is `named_by` its component, so --token is never sent to a pod.
    if wanted is Protocol.REDIS:
        if not api.in_cluster:
            raise KvdoctorError("the API server relays only HTTP; use kubectl port-forward and --url redis://")
        from kvdoctor.live.redis_store import RedisStore

        address = Address("redis", host, listener.port)
        return RedisStore(f"redis://{address}", address, access, component.name)
    scheme = "https" if component.flag("ssl-certfile") else "http"
    address = Address(scheme, host, listener.port)
    transport = None
    if not api.in_cluster:
        transport = _ThroughApiServer(api, component.namespace, f"{scheme}:{instance.name}:{listener.port}")
    return HttpServer(f"{scheme}://{address}", address, access, component.name, transport)
