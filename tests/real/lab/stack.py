"""vLLM, the MP server, the coordinator and Redis, wired together."""

from .lmcache import CHUNK_TOKENS, Coordinator, MPServer
from .redis import Redis
from .server import wait_for
from .vllm import VLLM, fresh_prompt

L2_STORED_CHUNKS = "lmcache_mp_l2_store_completed_objects_chunks_total"
MP_CLIENTS_PER_ENGINE = 2
ONE_CHUNK_PROMPT_TOKENS = CHUNK_TOKENS + 8


class Stack:
    """A working deployment: `vllm` stores in `mp_server`, which has `redis` as L2 and reports to `coordinator`."""

    def __init__(self):
        self.redis = Redis()
        self.coordinator = Coordinator()
        self.mp_server = MPServer(redis=self.redis, coordinator=self.coordinator)
        self.vllm = VLLM(mp_server=self.mp_server)
        self._replica = VLLM(mp_server=self.mp_server)

    def __enter__(self):
        try:
            self.heal()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for server in (self._replica, self.vllm, self.mp_server, self.coordinator, self.redis):
            server.kill()

    @property
    def urls(self):
        """The addresses of vLLM, the MP server, the coordinator and Redis."""
        return [server.url for server in (self.vllm, self.mp_server, self.coordinator, self.redis)]

    def replica(self):
        """A second vLLM on the same MP server, started on first use. Ask for it while the stack works."""
        if not self._replica.running:
            self._replica.start()
            self.prove_store(self._replica)
        return self._replica

    def complete(self, prompt, salt=None):
        return self.vllm.complete(prompt, salt)

    def prove_store(self, engine=None, salt=None):
        """Send a fresh one-chunk prompt, wait until that chunk is in Redis, and return the prompt."""
        before = self.mp_server.metric(L2_STORED_CHUNKS)
        prompt = fresh_prompt(ONE_CHUNK_PROMPT_TOKENS)
        (engine or self.vllm).complete(prompt, salt)
        wait_for(lambda: self.mp_server.metric(L2_STORED_CHUNKS) > before, "a chunk to be stored in Redis")
        return prompt

    def kill_mp_server(self):
        """Kill the MP server and wait until every engine has noticed.

        Use this rather than `mp_server.kill()`. A request sent before the engine has noticed can hang it,
        and an engine that misses the outage altogether never registers with the next server.
        """
        self.mp_server.kill()
        self._wait_for_degraded_clients(MP_CLIENTS_PER_ENGINE, "vLLM to notice that the MP server is gone")

    def revive_mp_server(self):
        """Start the MP server after `kill_mp_server`, and wait until every engine uses it again."""
        self.mp_server.start()
        self._wait_for_degraded_clients(0, "vLLM to register with the new MP server")

    def heal(self):
        """Undo any damage, and prove by a real store from each engine that the stack works.

        Redis, the coordinator and the MP server start afresh, with no data, quotas or counters.
        An engine is restarted only if it died, so it keeps its counters and its log.
        """
        for server in (self.mp_server, self.coordinator, self.redis):
            server.kill()
        self.redis.start()
        self.coordinator.start()
        self.kill_mp_server()
        self.revive_mp_server()
        if not self.vllm.running:
            self.vllm.start()
        # An engine's first store also starts its heartbeat, without which it would never notice an outage.
        for engine in self._running_engines():
            self.prove_store(engine)
        wait_for(lambda: self.coordinator.get("/instances")["instances"], "the MP server to join the coordinator")

    def _running_engines(self):
        return [engine for engine in (self.vllm, self._replica) if engine.running]

    def _wait_for_degraded_clients(self, count, description):
        wait_for(lambda: all(engine.degraded_clients() == count for engine in self._running_engines()), description)
