"""One broker under test, driven from outside: this project's, or RabbitMQ as the reference.

TARGET=rabbitmq picks the reference. Otherwise BIN_DIR (default target/release) holds `broker` and `ctl`.
"""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pika

IS_RABBITMQ = os.environ.get("TARGET") == "rabbitmq"
BIN_DIR = Path(os.environ.get("BIN_DIR", "target/release")).resolve()
RABBITMQ = str(Path(__file__).resolve().parent / "rabbitmq")


def wait_for(condition, seconds=5.0):
    """Returns the first truthy value of `condition()`, or fails after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition still false after {seconds} s"
        time.sleep(0.02)
    return value


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _free_ports():
    while True:
        port = random.SystemRandom().randrange(12000, 30000, 4)
        if not any(_listening(port + n) for n in range(4)):
            return port


class Node:
    """Starts on empty data. `conf` is lines in rabbitmq.conf syntax."""

    is_rabbitmq = IS_RABBITMQ

    def __init__(self, *conf, port=None):
        self.port = port or _free_ports()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}/%2F"
        self.http = f"http://127.0.0.1:{self.port + 1}"
        self._process = None
        if IS_RABBITMQ:
            self.dir = Path(tempfile.gettempdir()) / f"rabbitmq-{self.port}"
            subprocess.run([RABBITMQ, "start", str(self.port), *conf], check=True)
        else:
            self.dir = Path(tempfile.mkdtemp(prefix="broker-"))
            (self.dir / "rabbitmq.conf").write_text("".join(f"{line}\n" for line in conf))
            self.resume()

    def resume(self):
        """Starts again on the data it had."""
        if IS_RABBITMQ:
            subprocess.run([RABBITMQ, "resume", str(self.port)], check=True)
            return
        command = [BIN_DIR / "broker", "--config", self.dir / "rabbitmq.conf", "--data-dir", self.dir / "data"]
        command += ["--amqp", f"127.0.0.1:{self.port}", "--http", f"127.0.0.1:{self.port + 1}"]
        command += ["--control", self.dir / "control.sock"]
        with open(self.dir / "out", "ab") as log:
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        wait_for(lambda: self._process.poll() is not None or _listening(self.port), 60)
        assert self._process.poll() is None, (self.dir / "out").read_text()

    @property
    def pid(self):
        return int((self.dir / "pid").read_text()) if IS_RABBITMQ else self._process.pid

    def kill(self):
        """SIGKILL."""
        if IS_RABBITMQ:
            subprocess.run([RABBITMQ, "stop", str(self.port)], check=True)
        else:
            self._process.kill()
            self._process.wait()

    def restart(self):
        """A clean stop by SIGTERM, then a start."""
        pid = self.pid
        os.kill(pid, signal.SIGTERM)
        if IS_RABBITMQ:
            wait_for(lambda: not Path(f"/proc/{pid}/exe").exists(), 60)
        else:
            assert self._process.wait(60) == 0
        self.resume()

    def close(self):
        self.kill()
        shutil.rmtree(self.dir, ignore_errors=True)

    def ctl_command(self, *args):
        head = [RABBITMQ, "ctl", self.port] if IS_RABBITMQ else [BIN_DIR / "ctl", "-n", self.dir / "control.sock"]
        return [str(word) for word in (*head, *args)]

    def ctl(self, *args, code=0, stdin=""):
        """Runs rabbitmqctl or ctl, checks its exit code (None: any) and returns the finished process."""
        done = subprocess.run(self.ctl_command(*args), input=stdin, capture_output=True, text=True, timeout=120)
        assert code is None or done.returncode == code, f"exit {done.returncode}: {done.stdout}{done.stderr}"
        return done

    def tool(self, name, *args, code=0):
        """Runs another of RabbitMQ's tools, or ctl linked under its name, and checks its exit code (None: any)."""
        if not IS_RABBITMQ and not (self.dir / name).exists():
            (self.dir / name).symlink_to(BIN_DIR / "ctl")
        head = [RABBITMQ, "tool", self.port, name] if IS_RABBITMQ else [self.dir / name]
        environment = {**os.environ, "CTL_NODE": str(self.dir / "control.sock")}
        done = subprocess.run([*map(str, (*head, *args))], env=environment, capture_output=True, text=True, timeout=120)
        assert code is None or done.returncode == code, f"exit {done.returncode}: {done.stdout}{done.stderr}"
        return done

    def connect(self, vhost="/", user="guest", password="guest", **options):
        credentials = pika.PlainCredentials(user, password)
        return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", self.port, vhost, credentials, **options))
