"""Redis Cluster and Sentinel, by what a node or a Sentinel says of the others."""

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for
from kvdoctor.model import Certainty, Component, Effect, Role, Severity
from kvdoctor.model.metrics import sample_evidence
from kvdoctor.model.units import listing
from kvdoctor.products.redis import series as redis

_UNUSABLE = (Effect.SERVER_DOWN, Effect.BACKEND_UNUSABLE, Effect.STORE_WRITES_FAIL, Effect.LOADS_FAIL)


@check(
    "store-slots-down",
    title="Slots of a Redis Cluster have no working node",
    severity=Severity.CRITICAL,
    roles=(Role.STORE,),
    needs="A node's live address, or its CLUSTER INFO or CLUSTER NODES.",
    why="The other nodes still answer health checks. By default, one lost shard makes them refuse every key.",
    remedy="Bring the node back, or assign its slots. Give each shard a replica.",
    effects=_UNUSABLE,
)
def store_slots_down(component: Component, scene: Scene) -> Verdicts:
    metrics, state = scene.metrics(component), component.flag("cluster-state")
    nodes = [(origin, node) for origin, node in metrics.samples(redis.NODE_SLOTS) if node.value]
    down = [(origin, node) for origin, node in nodes if node.labels["state"].startswith("fail")]
    counted = (metrics.value(redis.FAILED_SLOTS) or 0) + (metrics.value(redis.SUSPECT_SLOTS) or 0)
    lost, assigned = counted or sum(node.value for _, node in down), metrics.value(redis.ASSIGNED_SLOTS)
    stopped = state is not None and state.value == "fail"
    evidence = evidence_for(state) + [
        sample_evidence(origin, redis.NODE_SLOTS, node, "address", "state") for origin, node in down
    ]
    if lost:
        where = listing([node.labels["address"] for _, node in down]) or "a node"
        cause = f"{lost:,.0f} of its {redis.ALL_SLOTS:,} slots are on {where}, which the cluster cannot reach"
        fix = (
            "Bring that node back, or run CLUSTER FAILOVER FORCE on a replica of it. With "
            "cluster-require-full-coverage no, the other shards keep serving meanwhile."
        )
        evidence += metrics.evidence(redis.FAILED_SLOTS)
    elif assigned is not None and assigned < redis.ALL_SLOTS:
        cause = f"{redis.ALL_SLOTS - assigned:,.0f} of its {redis.ALL_SLOTS:,} slots belong to no node"
        fix = (
            "Assign them with redis-cli --cluster fix."
            if assigned
            else "Join the nodes with redis-cli --cluster create."
        )
        evidence += metrics.evidence(redis.ASSIGNED_SLOTS)
    elif stopped:
        cause = "this node has just started, or cannot reach most of the primaries"
        fix = "Check the network between the nodes, including their bus ports, which are 10000 above the clients'."
    elif not state and (refused := metrics.value(redis.ERRORS, kind="CLUSTERDOWN")):
        yield Problem(
            summary=f"This node of a Redis Cluster has refused {refused:,.0f} commands since start with CLUSTERDOWN.",
            fix="Give kvdoctor its CLUSTER INFO and CLUSTER NODES, which show whether slots are still down.",
            certainty=Certainty.OBSERVED,
            evidence=metrics.evidence(redis.ERRORS, kind="CLUSTERDOWN"),
            severity=Severity.WARNING,
        )
        return
    else:
        return
    yield Problem(
        summary=f"The Redis Cluster {'is down and refuses every key' if stopped else 'has slots down'}: {cause}.",
        fix=fix,
        certainty=Certainty.OBSERVED,
        evidence=evidence,
    )


@check(
    "store-without-primary",
    title="Sentinel has no working primary to give its clients",
    severity=Severity.CRITICAL,
    roles=(Role.STORE,),
    needs="A Sentinel's live address or its INFO.",
    why="The Sentinels themselves stay healthy, while every write is lost.",
    remedy="Bring the primary back. A failover needs a working replica and a majority of the Sentinels.",
    effects=_UNUSABLE,
)
def store_without_primary(component: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(component)
    for origin, primary in metrics.samples(redis.PRIMARY):
        name, address, status = (primary.labels[label] for label in ("primary", "address", "status"))
        if status == "ok":
            continue
        if not primary.value:
            why = "it has no replica to promote"
        elif metrics.value(redis.NO_QUORUM, primary=name):
            why = "too few Sentinels are left to agree on a failover"
        else:
            why = "no replica has been promoted yet"
        yield Problem(
            summary=f"Sentinel finds the primary of {name} at {address} down ({status}), and {why}.",
            fix=(
                "Bring the primary back. If it is running, check that the Sentinels can reach it and have its password "
                "(auth-pass)."
                + (f" SENTINEL FAILOVER {name} promotes a replica without a vote." if primary.value else "")
            ),
            certainty=Certainty.OBSERVED,
            evidence=[sample_evidence(origin, redis.PRIMARY, primary, "primary", "status", "address")],
            key=name,
        )


@check(
    "store-cannot-fail-over",
    title="The store works, and has lost what a failover needs",
    severity=Severity.WARNING,
    roles=(Role.STORE,),
    needs="The live address of a Sentinel or of a cluster's node.",
    why="Nothing fails yet, but the next lost primary will not be replaced.",
    remedy="Bring the missing Sentinels or nodes back.",
    caused_by=("store-without-primary", "store-slots-down"),
)
def store_cannot_fail_over(component: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(component)
    for origin, lost in metrics.samples(redis.NO_QUORUM):
        yield Problem(
            summary=f"Too few Sentinels are reachable to fail {lost.labels['primary']} over.",
            fix="Bring the others back. If some are gone for good, run SENTINEL RESET on each that remains.",
            certainty=Certainty.OBSERVED,
            evidence=[origin.shows(lost.labels["reply"])],
            key=lost.labels["primary"],
        )
    if spare := [(origin, node) for origin, node in metrics.samples(redis.NODE_SLOTS, state="fail") if not node.value]:
        addresses = listing([node.labels["address"] for _, node in spare])
        yield Problem(
            summary=f"The cluster cannot reach {addresses}. No slot depends on that now.",
            fix="Bring each back as a replica, or run CLUSTER FORGET for it on every node.",
            certainty=Certainty.OBSERVED,
            evidence=[sample_evidence(origin, redis.NODE_SLOTS, node, "address", "state") for origin, node in spare],
            severity=Severity.INFO,
        )
