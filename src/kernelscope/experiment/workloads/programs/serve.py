"""Start a server, await it, run a client against it, and stop it: serve.py SERVER... --then CLIENT...

It runs inside the cell, on any Python from 3.8 on. In both commands, ${PORT} stands for a free port of loopback.
"""

from __future__ import annotations

import os
import random
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException

HOST = "127.0.0.1"
# Below those that the kernel hands out, with room for the ports that SGLang derives from its own.
PORTS = range(20_000, 32_000)
# A recorder inside the server writes its last records while the server shuts down.
STOP_SECONDS = 30
PROBE_SECONDS, DYING_SECONDS = 30, 5


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    port = free_port()
    words = [re.sub(r"\$\{PORT\}|\$PORT\b", str(port), word) for word in sys.argv[1:]]
    at = words.index("--then")
    os.environ["PORT"] = str(port)
    for name in ("no_proxy", "NO_PROXY"):
        os.environ[name] = f"{os.environ.get(name, '')},{HOST}".lstrip(",")
    say(f"starting the server: {shlex.join(words[:at])}")
    # Only the client writes to stdout, so that nothing lands inside its result.
    server = start(words[:at], stdout=sys.stderr.fileno())
    try:
        failure = await_ready(server, port) or load(server, port, words[at + 1 :])
    finally:
        stop(server)
    if failure:
        say(failure[1])
        sys.exit(128 - failure[0] if failure[0] < 0 else failure[0] or 1)


def say(text: str) -> None:
    if text:
        print(f"\n{text}", file=sys.stderr, flush=True)


def free_port() -> int:
    for port in random.SystemRandom().sample(PORTS, 100):
        with suppress(OSError), socket.socket() as probe:
            probe.bind((HOST, port))
            return port
    sys.exit(f"no port of {HOST} is free")


def start(command: list[str], stdout: int | None = None) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, stdout=stdout, preexec_fn=os.setpgrp)
    except OSError as error:
        say(f"cannot run {command[0]}: {error.strerror}")
        sys.exit(127)


def health(port: int) -> int:
    """Give the HTTP status of the server's health, or 0 if it does not answer."""
    for path in ("/health", "/v1/models"):
        try:
            with closing(HTTPConnection(HOST, port, timeout=PROBE_SECONDS)) as connection:
                connection.request("GET", path)
                status = connection.getresponse().status
        except (OSError, HTTPException):
            return 0
        if status != 404:
            break
    return status


def await_ready(server: subprocess.Popen[bytes], port: int) -> tuple[int, str] | None:
    """Wait, for as long as the cell's time limit allows. A failure is an exit code, and what to say of it."""
    began = time.monotonic()
    while (code := server.poll()) is None:
        if (status := health(port)) == 200:
            say(f"the server is ready after {time.monotonic() - began:.1f} s")
            return None
        if status in (401, 403, 404):
            return 1, f"the server answers HTTP {status}: it must offer /v1/models, and ask for no key"
        time.sleep(0.1)
    # Where the server exits by itself, its own last line says more than ours would.
    return code, "" if code > 0 else f"the server {ending(code)} before it was ready"


def load(server: subprocess.Popen[bytes], port: int, command: list[str]) -> tuple[int, str] | None:
    client = start(command)
    try:
        while client.poll() is None and server.poll() is None:
            time.sleep(0.05)
    finally:
        stop(client, 0)
    # The client often notices a crash before the server has exited.
    if not (is_well := server.poll() is None and health(port) == 200):
        with suppress(subprocess.TimeoutExpired):
            server.wait(DYING_SECONDS)
    if server.returncode is not None:
        return server.returncode, f"under load, the server {ending(server.returncode)}"
    if not is_well:
        return 1, "under load, the server stopped answering"
    return (client.returncode, f"the client {ending(client.returncode)}") if client.returncode else None


def ending(code: int) -> str:
    return (
        f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
    )


def stop(process: subprocess.Popen[bytes], seconds: float = STOP_SECONDS) -> None:
    """End a process and its group. The runner ends whatever has left the group."""
    try:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(seconds)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


if __name__ == "__main__":
    main()
