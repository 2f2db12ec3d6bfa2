"""Runs a program in a network namespace from which it can reach some loopback ports of ours, and nothing else."""

import contextlib
import fcntl
import os
import socket
import struct
import subprocess
import sys
import threading

_SET_FLAGS, _UP = 0x8914, 0x41


def run_isolated(command, port, env, cwd, timeout=240):
    """Its output."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with isolated(command, port, env=env, cwd=cwd, **options) as child:
        return child.communicate(timeout=timeout)[0].decode()


@contextlib.contextmanager
def isolated(command, ports, **options):
    """The process. Each listener is made inside the namespace and handed out, and we carry its connections.

    `ports` is one of ours or several, or maps the ports inside to ours.
    """
    ports = (
        ports if isinstance(ports, dict) else {each: each for each in (ports if isinstance(ports, list) else [ports])}
    )
    ours, theirs = socket.socketpair()
    inside = ["unshare", "--map-root-user", "--net", sys.executable, __file__, str(theirs.fileno())]
    with (
        ours,
        subprocess.Popen(
            [*inside, ",".join(map(str, ports)), *command], pass_fds=[theirs.fileno()], **options
        ) as child,
        contextlib.ExitStack() as stack,
    ):
        theirs.close()
        stack.callback(child.kill)
        descriptors = socket.recv_fds(ours, 1, len(ports))[1]
        assert descriptors, "no network namespace could be made; these tests need `unshare` to be allowed"
        for descriptor, port in zip(descriptors, ports.values(), strict=True):
            listener = stack.enter_context(socket.socket(fileno=descriptor))
            stack.callback(listener.shutdown, socket.SHUT_RDWR)
            threading.Thread(target=_carry_all, args=(listener, port), daemon=True).start()
        yield child


def network_of(pid):
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/net")


def processes_in(network):
    return [pid for pid in os.listdir("/proc") if pid.isdigit() and network_of(pid) == network]


def _carry_all(listener, port):
    with contextlib.suppress(OSError):
        while True:
            threading.Thread(target=_carry, args=(listener.accept()[0], port), daemon=True).start()


def _carry(inner, port):
    with inner, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as outer:
        back = threading.Thread(target=_pump, args=(outer, inner), daemon=True)
        back.start()
        _pump(inner, outer)
        back.join()


def _pump(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _start_inside(descriptor, ports, *command):
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    listeners = [socket.create_server(("127.0.0.1", int(port))) for port in ports.split(",")]
    with socket.socket(fileno=int(descriptor)) as out:
        socket.send_fds(out, [b"."], [each.fileno() for each in listeners])
    os.execv(command[0], command)


if __name__ == "__main__":
    _start_inside(*sys.argv[1:])
