"""Talks to Sealstone over mutual TLS, with nothing but the published .proto.

    pip install grpcio grpcio-tools
    python examples/client.py HOST:PORT CLIENT_DIR

CLIENT_DIR is what `sealstone ca client` made. The client needs the right to write under `python/`.

This is a pattern for any language. A Python program is better served by clients/python.
"""

import sys
from pathlib import Path

import grpc

sys.path.append(str(Path(__file__).resolve().parents[1] / "crates/proto/proto"))
messages, services = grpc.protos_and_services("sealstone/v1/sealstone.proto")

address, directory = sys.argv[1], Path(sys.argv[2])
credentials = grpc.ssl_channel_credentials(
    root_certificates=(directory / "ca.pem").read_bytes(),
    private_key=(directory / "client.key").read_bytes(),
    certificate_chain=(directory / "client.pem").read_bytes(),
)
with grpc.secure_channel(address, credentials) as channel:
    store = services.StoreStub(channel)
    written = store.Put(messages.PutRequest(key=b"python/greeting", value=b"hello"))
    # With the heartbeat, a store that has lost the write refuses the call.
    scan = messages.ScanRequest(prefix=b"python/", expect=[written.heartbeat.token])
    for page in store.Scan(scan):
        for entry in page.entries:
            print(entry.key, entry.value)
