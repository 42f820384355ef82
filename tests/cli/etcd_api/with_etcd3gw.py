"""Uses each part of OpenStack's etcd3gw on the server at the port that is given."""

import sys
import time

import etcd3gw

client = etcd3gw.client(host="127.0.0.1", port=int(sys.argv[1]), timeout=60)
assert client.status()["version"] == "3.7.0"
assert client.members()[0]["clientURLs"] == [f"http://127.0.0.1:{sys.argv[1]}"]

assert client.create("app/a", "1") and not client.create("app/a", "2")
assert client.put("app/b", b"\xff\x00")
assert client.get("app/b") == [b"\xff\x00"]
assert client.replace("app/a", "1", "3") and not client.replace("app/a", "1", "4")
listed = client.get_prefix("app/", sort_order="descend", sort_target="key")
assert [value for value, _ in listed] == [b"\xff\x00", b"3"]
assert client.delete("app/b") and not client.delete("app/b")

# This client takes each chunk of the stream to be one whole message.
events, cancel = client.watch_prefix("app/", start_revision=1)
large = b"x" * 500_000
client.put("app/large", large)
seen = [next(events) for _ in range(5)]
assert [event["kv"].get("value") for event in seen] == [b"1", b"\xff\x00", b"3", None, large]
assert seen[3]["type"] == "DELETE"
cancel()

lease = client.lease(ttl=600)
client.put("app/leased", "v", lease=lease)
assert lease.keys() == [b"app/leased"] and lease.refresh() == 600 and 0 < lease.ttl() <= 600
assert lease.revoke() and client.get("app/leased") == []

lock, rival = client.lock("job", ttl=600), client.lock("job", ttl=600)
assert lock.acquire() and lock.is_acquired() and not rival.acquire()
assert lock.release() and rival.acquire()

client.put("app/brief", "v", lease=client.lease(ttl=2))
deadline = time.monotonic() + 60
while client.get("app/brief"):
    assert time.monotonic() < deadline
    time.sleep(0.1)

assert client.delete_prefix("app/") and client.get_prefix("app/") == []
print("passed")
