"""Mooncake's master, and clients that give it their memory."""

from .place import installed
from .server import HOST, HttpServer, free_port

_CLIENT = """
import http.server, sys, uuid
from mooncake.store import MooncakeDistributedStore

port, own_address, master, segment_bytes = sys.argv[1:]
store = MooncakeDistributedStore()
assert store.setup(own_address, "P2PHANDSHAKE", int(segment_bytes), 2**25, "tcp", "", master) == 0

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        how, count = self.path.split("/")[1:]
        keys, value, stored = [uuid.uuid4().hex for _ in range(int(count))], bytes(2**20), 0
        if how == "look-up":
            stored = sum(store.is_exist(key) for key in keys)
        elif how == "batch":
            store.put_batch(keys, [value] * len(keys))
            stored = sum(store.batch_is_exist(keys))
        else:
            for key in keys:
                stored += store.put(key, value) == 0
                store.get(key)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(stored).encode())

http.server.HTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
"""


class MooncakeMaster(HttpServer):
    """`url` serves its metrics, and clients connect to `rpc_address`."""

    def __init__(self, *arguments, **options):
        super().__init__("mooncake-master", ready_path="/metrics", **options)
        rpc_port = free_port()
        self.rpc_address = f"{HOST}:{rpc_port}"
        self.command = [
            installed("mooncake/mooncake/mooncake_master"),
            *(f"--rpc_address={HOST}", f"--rpc_port={rpc_port}", f"--metrics_port={self.port}", *arguments),
        ]


class MooncakeClient(HttpServer):
    def __init__(self, master, segment_mib, **options):
        super().__init__("mooncake-client", ready_path="/single/0", **options)
        self.env = {
            "LD_LIBRARY_PATH": installed("mooncake/nvidia/cuda_runtime/lib"),
            "MC_TCP_BIND_ADDRESS": HOST,
            "PYTHONPATH": installed("mooncake"),
        }
        self.command = [
            *(installed("engine/bin/python"), "-c", _CLIENT),
            *(self.port, f"{HOST}:{free_port()}", master.rpc_address, segment_mib * 2**20),
        ]

    def put(self, count, batched=False):
        """Stores values of 1 MiB and looks each up, which leases it. Returns how many were stored."""
        return self.get(f"/{'batch' if batched else 'single'}/{count}")

    def look_up(self, count):
        """Asks for keys that were never stored. Returns how many were found."""
        return self.get(f"/look-up/{count}")
