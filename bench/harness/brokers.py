"""The brokers under test. Those started here listen on loopback and keep their data in a temporary folder."""

import random
import shutil
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

from .process import BIN_DIR, ROOT, Failure, memory_mb, milliseconds, output_of

LAUNCHER = ROOT / "tests/compat/rabbitmq"
START_SECONDS = 120


@dataclass
class Endpoint:
    """A broker known only by its URL."""

    name: str
    url: str = field(repr=False)

    @property
    def pid(self) -> int | None:
        return None


class Node(Endpoint, ABC):
    """A broker that the harness starts, so it can also weigh, kill and administer it."""

    def __init__(self, name: str) -> None:
        self.port = _free_ports()
        self.tls_port = self.port + 3
        super().__init__(name, f"amqp://guest:guest@127.0.0.1:{self.port}/%2F")

    @property
    @abstractmethod
    def pid(self) -> int: ...

    @abstractmethod
    def reset(self, *conf: str) -> None:
        """Starts on empty data, with these lines of rabbitmq.conf."""

    @abstractmethod
    def resume(self) -> None:
        """Starts on the data it had, and returns once the AMQP port is open."""

    @abstractmethod
    def kill(self) -> None:
        """Sends SIGKILL, if it runs."""

    @abstractmethod
    def close(self) -> None:
        """Kills it and removes its data."""

    @abstractmethod
    def ctl(self, *args: object, stdin: str = "") -> str: ...

    def await_tls(self) -> None:
        """RabbitMQ opens this port after the plain one."""
        deadline = time.monotonic() + 10
        while not _listening(self.tls_port):
            if time.monotonic() > deadline:
                raise Failure("the TLS port did not open")
            time.sleep(0.05)

    def resident_mb(self) -> float:
        return memory_mb(self.pid, "VmRSS")

    def peak_mb(self) -> float:
        return memory_mb(self.pid, "VmHWM")

    def restart_ms(self) -> float:
        self.kill()
        return milliseconds(self.resume)

    def depths(self) -> dict[str, int]:
        rows = (line.split("\t") for line in self.ctl("list_queues", "--silent", "name", "messages").splitlines())
        return {name: int(messages) for name, messages in rows}


class Leveret(Node):
    def __init__(self) -> None:
        super().__init__("Leveret")
        self._folder = Path(tempfile.mkdtemp(prefix="leveret-bench-"))
        self._control = self._folder / "control.sock"
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        assert self._process, "not started"
        return self._process.pid

    def reset(self, *conf: str) -> None:
        self.close()
        self._folder.mkdir(mode=0o700)
        (self._folder / "rabbitmq.conf").write_text("".join(f"{line}\n" for line in conf))
        self.resume()

    def resume(self) -> None:
        log = self._folder / "log"
        command: list[str | Path] = [BIN_DIR / "broker", "--config", self._folder / "rabbitmq.conf"]
        command += ["--data-dir", self._folder / "data", "--control", self._control]
        command += ["--amqp", f"127.0.0.1:{self.port}", "--http", f"127.0.0.1:{self.port + 1}"]
        with log.open("wb") as out:
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
        deadline = time.monotonic() + START_SECONDS
        while not _listening(self.port):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"the broker did not start: {log.read_text().strip()}")
            time.sleep(0.001)

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self._folder)

    def ctl(self, *args: object, stdin: str = "") -> str:
        return output_of([BIN_DIR / "ctl", "-n", self._control, *args], stdin)


class RabbitMQ(Node):
    def __init__(self) -> None:
        super().__init__("RabbitMQ")

    @property
    def pid(self) -> int:
        return int(self._launcher("pid"))

    def reset(self, *conf: str) -> None:
        self._launcher("start", *conf)

    def resume(self) -> None:
        self._launcher("resume")

    def kill(self) -> None:
        self._launcher("stop")

    def close(self) -> None:
        self.kill()
        shutil.rmtree(Path(tempfile.gettempdir()) / f"rabbitmq-{self.port}", ignore_errors=True)

    def ctl(self, *args: object, stdin: str = "") -> str:
        return self._launcher("ctl", *args, stdin=stdin)

    def _launcher(self, verb: str, *args: object, stdin: str = "") -> str:
        return output_of([LAUNCHER, verb, self.port, *args], stdin)


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _free_ports() -> int:
    """The first of four free ports in a row, below the range that the kernel gives to clients."""
    while True:
        first = random.randrange(12000, 30000, 4)
        if all(_can_bind(first + offset) for offset in range(4)):
            return first


def _can_bind(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
