"""The broker under test, as a process."""

import json
import random
import socket
import subprocess
from pathlib import Path
from typing import Any

WATERMARK = "96MB"
DISK_LIMIT = "50MB"


def free_port() -> int:
    """Below the ephemeral range, so that no client's socket takes it while the broker is down."""
    while True:
        port = random.SystemRandom().randrange(20_000, 30_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


class Broker:
    def __init__(self, binaries: Path, folder: Path) -> None:
        self.binaries = binaries
        self.folder = folder
        self.port = free_port()
        self.log = folder / "broker.log"
        (folder / "leveret.toml").write_text(
            f"""
            data_dir = "data"
            control.socket = "control.sock"
            listeners.tcp.default = {self.port}
            management.tcp.port = "none"
            vm_memory_high_watermark.absolute = "{WATERMARK}"
            vm_memory_high_watermark_paging_ratio = 0.25
            disk_free_limit.absolute = "{DISK_LIMIT}"
            """
        )
        self.process = self.spawn()

    def spawn(self) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            return subprocess.Popen([self.binaries / "broker", "--config", self.folder / "leveret.toml"], stderr=log)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def kill_and_restart(self) -> None:
        self.kill()
        self.process = self.spawn()

    def ctl(self, *words: str) -> subprocess.CompletedProcess[str]:
        command = [str(self.binaries / "ctl"), "-n", str(self.folder / "control.sock"), "-t", "30", *words]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def status(self) -> Any:
        """None while the broker is down."""
        result = self.ctl("status", "--formatter", "json")
        return None if result.returncode else json.loads(result.stdout)

    def errors(self) -> list[str]:
        return [line for line in self.log.read_text().splitlines() if " ERROR " in line or "panicked" in line]
