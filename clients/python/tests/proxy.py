"""A loopback proxy in front of a test's own server, which loses a request or a reply."""

import socket
import threading
from contextlib import suppress

PREFACE_SIZE = 24
DATA = 0


class Proxy:
    """It reads HTTP/2 only as far as to tell a message from a ping or a setting."""

    def __init__(self, server):
        host, port = server.address.split(":")
        self._upstream = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._loss = None
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.losses = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_request(self):
        """The next request never arrives, and its connection breaks."""
        self._loss = ("request", 0, lambda: None)

    def lose_reply(self, after_bytes=0, then=lambda: None):
        """Replies stop after this many bytes. `then` runs, and the connection breaks."""
        self._loss = ("reply", after_bytes, then)

    def close(self):
        shut(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(self._upstream) as server:
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.sendall(client.recv(PREFACE_SIZE, socket.MSG_WAITALL))
            replies = threading.Thread(target=self._pump, args=[server, client, "reply"])
            replies.daemon = True
            replies.start()
            self._pump(client, server, "request")
            replies.join()

    def _pump(self, source, sink, direction):
        with suppress(OSError), source.makefile("rb") as frames:
            while len(header := frames.read(9)) == 9:
                payload = frames.read(int.from_bytes(header[:3], "big"))
                if header[3] == DATA and payload and self._loses(direction, len(payload)):
                    break
                sink.sendall(header + payload)
        shut(source)
        shut(sink)

    def _loses(self, direction, size):
        if self._loss is None or self._loss[0] != direction:
            return False
        _, allowance, then = self._loss
        if size <= allowance:
            self._loss = (direction, allowance - size, then)
            return False
        self._loss = None
        self.losses += 1
        then()
        return True


def shut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
