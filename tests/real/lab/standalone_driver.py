"""Runs in the engine's venv: starts LMCache's standalone engine and serves StandaloneEngine's calls."""

import sys
from multiprocessing.connection import Listener
from pathlib import Path

import torch

try:
    from lmcache.inprocess.standalone import __main__ as standalone
except ModuleNotFoundError:
    from lmcache.v1.standalone import __main__ as standalone

SMOLLM2_CHUNK_SHAPE = (30, 2, 256, 3, 64)


def start_engine():
    metadata = standalone.LMCacheMetadata(
        model_name="smollm2",
        world_size=1,
        local_world_size=1,
        worker_id=0,
        local_worker_id=0,
        kv_dtype=torch.bfloat16,
        kv_shape=SMOLLM2_CHUNK_SHAPE,
        use_mla=False,
        role="worker",
    )
    # The mock connector copies nothing, so the tensors that stand for GPU memory can be tiny.
    layer_groups = standalone.parse_kvcache_shape_spec("(2,2,256,4,16):bfloat16:2")
    config = standalone.lmcache_get_or_create_config()
    return standalone.LMCacheStandaloneStarter(config, metadata, layer_groups).start()


def main():
    socket_path = Path(sys.argv[1])
    socket_path.unlink(missing_ok=True)
    listener = Listener(str(socket_path))
    engine = start_engine()
    operations = {
        "store": lambda tokens: engine.store(tokens=tokens),
        "lookup": lambda tokens: engine.lookup(tokens=tokens),
        "retrieve": lambda tokens: int(engine.retrieve(tokens=tokens).sum()),
    }
    while True:
        with listener.accept() as connection:
            operation, tokens = connection.recv()
            connection.send(operations[operation](tokens))


if __name__ == "__main__":
    main()
