"""A mock upstream on a plain socket, so that a test controls every byte and the moment it is sent."""

import contextlib
import json
import socket
import struct
import threading

FAR_AWAY = "provider.invalid"  # Loopback never goes through a proxy. Only a mock proxy is ever asked for this name.
OK = {
    "id": "chatcmpl-1",
    "object": "chat.completion",
    "created": 1,
    "model": "m",
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "hi"}, "finish_reason": "stop"}],
}


def completion(message, finish="stop"):
    return {**OK, "choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}]}


def event(delta, finish=None, index=0):
    choice = {"index": index, "delta": delta, "finish_reason": finish}
    return b"data: %s\n\n" % json.dumps({**OK, "object": "chat.completion.chunk", "choices": [choice]}).encode()


class Request:
    def __init__(self, sock, file, line):
        self.sock, self.file = sock, file
        self.method, self.target, _ = line.decode("latin-1").split(" ")
        self.headers = []
        while (line := file.readline()).strip():
            name, _, value = line.decode("latin-1").partition(":")
            self.headers.append((name.lower(), value.strip()))
        self.body = None

    def header(self, name):
        return dict(self.headers).get(name)

    def chunks(self):
        if self.header("transfer-encoding"):
            while size := int(self.file.readline(), 16):
                yield self.file.read(size)
                self.file.readline()
            self.file.readline()
        left = int(self.header("content-length") or 0)
        while left and (data := self.file.read(min(left, 1 << 20))):
            left -= len(data)
            yield data

    @property
    def json(self):
        return json.loads(self.body)

    def send(self, data):
        self.sock.sendall(data)

    def start(self, status=200, headers=(("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked"))):
        self.send(
            "".join([f"HTTP/1.1 {status} X\r\n", *(f"{k}: {v}\r\n" for k, v in headers), "\r\n"]).encode("latin-1")
        )

    def chunk(self, data):
        self.send(b"%x\r\n%s\r\n" % (len(data), data))

    def stream(self, *pieces):
        self.start()
        for piece in (*pieces, b""):
            self.chunk(piece)

    def reply(self, body=OK, status=200, headers=(("Content-Type", "application/json"),)):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.start(status, [*headers, ("Content-Length", len(data))])
        self.send(data)

    def refuse(self, message, status=400, headers=(("Content-Type", "application/json"),)):
        self.reply({"error": {"message": message}}, status, headers)

    def close(self, reset=False):
        if reset:
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.file.close()
        self.sock.close()

    def wait_for_hang_up(self):
        with contextlib.suppress(OSError):
            while self.sock.recv(1 << 20):
                pass


class Mock:
    """`handler` is called with each Request, on that connection's thread.

    With `behind_proxy` it also plays the HTTP proxy in front of itself, and takes no request that skips that.
    """

    def __init__(self, tls=None, behind_proxy=False, host=FAR_AWAY):
        self.reset()
        self._behind_proxy = behind_proxy
        self._tls = tls
        self._open = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._host = host if behind_proxy else "127.0.0.1"
        self.url = f"{'https' if tls else 'http'}://{self._host}:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def reset(self):
        self.handler = Request.reply
        self.front_page = lambda request: request.reply(b"", 404, [("Connection", "close")])  # for chatmend's own look
        self.reads_body = True
        self.requests = []

    @property
    def last(self):
        return self.requests[-1]

    def close(self):
        for sock in [self._listener, *self._open]:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, sock):
        with contextlib.suppress(OSError, ValueError), sock:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._behind_proxy and self._tls:
                if not sock.recv(1 << 16).startswith(f"CONNECT {self._host}:".encode()):
                    return
                sock.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with (
                self._tls.wrap_socket(sock, server_side=True) if self._tls else sock as sock,
                sock.makefile("rb") as file,
            ):
                self._open.add(sock)
                while line := file.readline():
                    request = Request(sock, file, line)
                    if self._behind_proxy and not self._tls:
                        assert request.target.startswith(self.url)
                        request.target = request.target.removeprefix(self.url)
                    if self.reads_body:
                        request.body = b"".join(request.chunks())
                    if (request.header("user-agent") or "").startswith("chatmend/"):
                        self.front_page(request)
                        continue
                    self.requests.append(request)
                    self.handler(request)
