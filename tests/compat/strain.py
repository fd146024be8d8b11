"""What test_strain.py loads and watches a broker with."""

import base64
import json
import os
import socket
import struct
import subprocess
import threading
import time
import urllib.request
from pathlib import Path

from amqp_helpers import Wire, frame, method, publish, x
from node import wait_for
from pika import spec

MB = 1_000_000


SHIM = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
static int flag(const char *name) {
    char path[512];
    snprintf(path, sizeof path, "%s/%s", getenv("SHIM_DIR"), name);
    return access(path, F_OK) == 0;
}
static int is(int fd, const char *kind) {
    char link[64], path[512] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, kind);
}
ssize_t pread64(int fd, void *to, size_t len, off64_t at) {
    if (flag("eio") && is(fd, "/segment-")) return errno = EIO, -1;
    return ((ssize_t(*)(int, void *, size_t, off64_t))dlsym(RTLD_NEXT, "pread64"))(fd, to, len, at);
}
int clock_gettime(clockid_t clock, struct timespec *time) {
    int outcome = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME && flag("yesterday")) time->tv_sec -= 86400;
    return outcome;
}
int fdatasync(int fd) {
    while (flag("stall")) usleep(5000);
    return ((int (*)(int))dlsym(RTLD_NEXT, "fdatasync"))(fd);
}
"""


def build_shim(folder):
    """Files in `folder` switch faults on: `eio` fails segment reads, `stall` holds syncs, `yesterday` sets the clock."""
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-o", folder / "shim.so", "-", "-ldl"], input=SHIM, text=True, check=True
    )
    return {"LD_PRELOAD": str(folder / "shim.so"), "SHIM_DIR": str(folder)}


def proc(node, file, key):
    lines = Path(f"/proc/{node.pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key + ":"))


def rss(node):
    return proc(node, "status", "VmRSS") * 1024


def peak(node):
    return proc(node, "status", "VmHWM") * 1024


def reset_peak(node):
    Path(f"/proc/{node.pid}/clear_refs").write_text("5")


def written(node):
    return proc(node, "io", "wchar")


def api(node, path, verb="GET", body=None, timeout=60):
    request = urllib.request.Request(f"{node.http}/api/{path}", body and json.dumps(body).encode(), method=verb)
    request.add_header("Authorization", "Basic " + base64.b64encode(b"guest:guest").decode())
    request.add_header("Content-Type", "application/json")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=timeout) as reply:
        return json.loads(reply.read() or "null")


def alarm(node):
    figures = api(node, "nodes")[0]
    return figures["mem_alarm"] or figures["disk_free_alarm"]


def depth(node, queue, field="messages"):
    return api(node, f"queues/%2F/{queue}")[field]


def declare(node, names, durable=True, **arguments):
    wire = Wire(node).open()
    wire.socket.settimeout(60)
    wire.send(
        *(method(1, spec.Queue.Declare(queue=q, durable=durable, nowait=True, arguments=x(**arguments))) for q in names)
    )
    wire.call(spec.Queue.Declare(queue=names[-1], durable=durable, arguments=x(**arguments)))
    wire.close()


def template(key, size=16, exchange="", delivery_mode=2, **properties):
    """One message's frames, as a format whose `%012d` in the body, and in any property of "#" * 12, is its number."""
    body = b"#" * 12 + b"." * (size - 12)
    start = publish(1, key, body, exchange, delivery_mode=delivery_mode, **properties)[:2]
    frames = b"".join(start + [frame(3, 1, body[at : at + 131_000]) for at in range(0, size, 131_000)])
    return frames.replace(b"%", b"%%").replace(b"#" * 12, b"%(n)012d")


class Publisher:
    """Pipelines numbered messages in confirm mode. All up to `confirmed` are settled, and `nacked` were refused."""

    def __init__(self, node, timeout=30):
        self.wire = Wire(node).open()
        self.wire.call(spec.Confirm.Select())
        self.wire.socket.settimeout(None)
        self.wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", timeout, 0))
        self.sent, self.confirmed, self.nacked, self.timeout = 0, 0, [], timeout
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        try:
            while got := self.wire.read():
                if got.payload[:4] in (b"\0\x3c\0\x50", b"\0\x3c\0\x78"):
                    tag = struct.unpack_from(">Q", got.payload, 4)[0]
                    self.nacked += range(self.confirmed, tag) if got.payload[3] == 0x78 else ()
                    self.confirmed = tag
        except (OSError, ValueError, AssertionError, struct.error):
            pass

    def send(self, templates, count, first=None):
        templates = [templates] if isinstance(templates, bytes) else templates
        first, step = self.sent if first is None else first, max(1, 200_000 // len(templates[0]))
        for start in range(first, first + count, step):
            numbers = range(start, min(start + step, first + count))
            self.sent += len(numbers)
            self.wire.socket.sendall(b"".join(templates[n % len(templates)] % {b"n": n} for n in numbers))
        return self

    def wait(self):
        wait_for(lambda: self.confirmed == self.sent, self.timeout)
        return self

    def close(self):
        try:
            self.wire.socket.shutdown(socket.SHUT_RDWR)
        except OSError:
            pass
        self.wire.close()


def fill(node, templates, count, first=0):
    Publisher(node).send(templates, count, first).wait().close()


def drain(node, queue, quiet=1.0):
    """The numbers of all messages, taken without acks."""
    wire = Wire(node).open()
    wire.send(method(1, spec.Basic.Consume(queue=queue, no_ack=True, nowait=True, consumer_tag="c")))
    wire.socket.settimeout(quiet)
    numbers, data, fresh = [], b"", False
    try:
        while more := wire.socket.recv(1 << 20):
            data, at = data + more, 0
            while at + 8 <= len(data) and (end := at + 8 + int.from_bytes(data[at + 3 : at + 7], "big")) <= len(data):
                if data[at] == 3 and fresh:
                    numbers.append(int(data[at + 7 : at + 19]))
                fresh, at = data[at] == 2, end
            data = data[at:]
    except TimeoutError:
        pass
    wire.close()
    return numbers


def swallow(node, queue, no_ack=False):
    """A consumer with no prefetch limit that reads all and settles nothing. Returns a function that hangs up."""
    wire = Wire(node).open()
    wire.call(spec.Basic.Consume(queue=queue, no_ack=no_ack, consumer_tag="c"))
    wire.socket.settimeout(None)

    def read(buffer=bytearray(1 << 20)):
        try:
            while wire.socket.recv_into(buffer):
                pass
        except OSError:
            pass

    threading.Thread(target=read, daemon=True).start()
    return lambda: (wire.socket.shutdown(socket.SHUT_RDWR), wire.close())


def watermark(megabytes):
    return f"vm_memory_high_watermark.absolute = {megabytes}MB"


def fan_out(node, count, **arguments):
    queues = [f"q{n}" for n in range(count)]
    declare(node, queues, **arguments)
    wire = Wire(node).open()
    wire.send(*(method(1, spec.Queue.Bind(queue=q, exchange="amq.fanout", nowait=True)) for q in queues))
    wire.call(spec.Queue.Declare(queue=queues[0], passive=True))
    wire.close()
    return queues


def offer(publisher, templates, count, one_by_one=False):
    """Publishes until all is confirmed, or the broker stops taking or confirming. Returns how many were confirmed."""
    try:
        for _ in range(count if one_by_one else 1):
            publisher.send(templates, 1 if one_by_one else count).wait()
    except (OSError, AssertionError):
        pass
    return publisher.confirmed


def soon(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


def free_space(disk):
    space = os.statvfs(disk.mount_point)
    return space.f_bavail * space.f_frsize


BY_ID = {"message_deduplication": True, "deduplication_key": "message-id"}


def hold_all_and_hang_up(node, count):
    declare(node, ["q"], queue_type="quorum")
    fill(node, template("q"), count)
    hang_up = swallow(node, "q")
    wait_for(lambda: depth(node, "q", "messages_unacknowledged") == count, 20)
    time.sleep(1)
    reset_peak(node)
    hang_up()
    wait_for(lambda: depth(node, "q", "messages_ready") == count, 20)
