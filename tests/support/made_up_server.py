"""An OpenAI-compatible server on loopback that goes wrong as it is told: made_up_server.py PORT FAULT."""

import json
import os
import signal
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

port, fault = int(sys.argv[1]), sys.argv[2]


class Handler(BaseHTTPRequestHandler):
    def send(self, status, body=None):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if body else b"")

    def do_GET(self):
        status = {"loading": 503, "locked": 401}.get(fault, 200 if self.path == "/v1/models" else 404)
        self.send(status, {"data": [{"id": "served"}]})

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if asked["model"] != "served" or (fault == "refuses" and asked.get("stream")):
            return self.send(400, {"error": "not now"})
        if not asked.get("stream"):
            return self.send(200, {"choices": [{"text": " Lyon" if fault == "wrong" else " Paris"}]})
        if fault == "gpu":
            print("CUDA error: invalid argument", flush=True)
        if fault in ("gpu", "crashes", "killed"):
            os.kill(os.getpid(), signal.SIGKILL if fault == "killed" else signal.SIGUSR1)
        if fault == "hangs":
            print("hanging", flush=True)
            time.sleep(600)
        self.send(200)
        count = 1 if fault == "short" else asked["max_tokens"]
        pieces = [{"choices": [{"text": "a"}]}] * count
        for piece in [*pieces, {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": count}}]:
            time.sleep(0.01)
            self.wfile.write(f"data: {json.dumps(piece)}\n\n".encode())
        return self.wfile.write(b"data: [DONE]\n\n")


print(f"port {port}", flush=True)
if fault == "exits":
    sys.exit("something new went wrong")
# A worker that has left the server's session, as an engine's may.
subprocess.Popen(["sleep", "600"], start_new_session=True)
ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
