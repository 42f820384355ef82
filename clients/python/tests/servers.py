"""Real `sealstone` processes on loopback. SEALSTONE_BINARY names the program."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BINARY = Path(os.environ.get("SEALSTONE_BINARY", ROOT / "target/debug/sealstone")).resolve()
PLAIN = "--key-file key --insecure-no-tls"
# These are below the ports that the system hands out, and those that the Rust tests take.
PORTS = iter(random.sample(range(4000, 10_000), 6000))


def free_address():
    """An address that nothing takes while its server is down."""
    while True:
        port = next(PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return f"127.0.0.1:{port}"


def eventually(holds):
    """Waits until `holds`, and fails the test if that takes a minute."""
    end = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < end
        time.sleep(0.01)


class Site:
    """A directory with a key, and the servers that run in it."""

    def __init__(self, path):
        self.path = path
        self.servers = []
        self.run("keygen key")

    def run(self, arguments):
        done = subprocess.run(
            [BINARY, *arguments.split()], cwd=self.path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def serve(self, options=PLAIN + " --create", directory="store"):
        self.servers.append(Server(self.path, directory, options))
        return self.servers[-1]

    def close(self):
        for server in self.servers:
            server.kill()


class Server:
    """A server that keeps its address across restarts."""

    def __init__(self, cwd, directory, options):
        self.directory = cwd / directory
        self.address = free_address()
        self._options = options.split()
        self.start()

    def start(self):
        command = [BINARY, "serve", "--dir", self.directory, "--listen", self.address]
        log = self.directory.with_suffix(".log")
        with log.open("a") as stderr:
            self._process = subprocess.Popen(
                command + self._options,
                cwd=self.directory.parent,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
            )
        line = self._process.stdout.readline()
        assert line.startswith("Listening on "), line + log.read_text()
        self.url = line.split()[2]

    def kill(self):
        self._process.kill()
        self._process.wait()
        self._process.stdout.close()

    def pause(self):
        self._process.send_signal(signal.SIGSTOP)

    def copy(self, name):
        """Restarts the server, and copies its store while it is down."""
        self.kill()
        copy = shutil.copytree(self.directory, self.directory.with_name(name))
        self.start()
        return copy

    def restart_on(self, copy):
        self.kill()
        shutil.rmtree(self.directory)
        copy.rename(self.directory)
        self.start()


class Cluster:
    def __init__(self, site, options=""):
        self._site = site
        self.members = [site.serve(f"{PLAIN} --peer-listen {free_address()}", it) for it in "abc"]
        self._all = ",".join(it.url for it in self.members)
        site.run(f"cluster init --endpoint {self._all} {options}")

    def leader_first(self):
        status = json.loads(self._site.run(f"cluster status --json --endpoint {self._all}"))
        roles = {it["client_url"]: it["role"] for it in status["shards"][0]["members"]}
        return sorted(self.members, key=lambda it: roles[it.url] != "leader")
