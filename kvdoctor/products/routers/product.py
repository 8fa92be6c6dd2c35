"""The routers' commands and ports."""

from kvdoctor.model import Component, Role
from kvdoctor.products.base import Page, Program, Protocol, Router, Socket


def _stack_sockets(router: Component) -> list[Socket]:
    sockets = [Socket(Protocol.HTTP, "port", 8001)]
    logic = router.flag(PRODUCTION_STACK.policy_flag)
    if logic and logic.value == "kvaware":
        sockets += [
            Socket(Protocol.CONTROLLER, "lmcache-controller-port", 9000, ""),
            Socket(Protocol.CONTROLLER, "lmcache-controller-reply-port", None, ""),
            Socket(Protocol.CONTROLLER, "lmcache-controller-heartbeat-port", None, ""),
        ]
    return sockets


STACK_ROUTER = Program(
    "vllm-router", Role.ROUTER, ("vllm-router", "vllm_router.app"), image="lmstack-router.*", sockets=_stack_sockets
)
PRODUCTION_STACK = Router(
    title="production-stack's router",
    programs=(STACK_ROUTER,),
    pages=(Page("vllm:healthy_pods_total", "vllm", STACK_ROUTER),),
    policy_flag="routing-logic",
)
DYNAMO = Router(
    title="Dynamo's frontend",
    programs=(Program("dynamo-frontend", Role.ROUTER, ("dynamo.frontend",)),),
    policy_flag="router-mode",
)
