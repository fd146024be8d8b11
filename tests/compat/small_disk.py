"""A real ext4 file system in a loop device. Needs root."""

import os
import subprocess

from node import wait_for


def run(*command):
    subprocess.run([str(word) for word in command], check=True, capture_output=True)


class Disk:
    def __init__(self, folder, size):
        self.image, self.mount_point = folder / "disk.img", folder / "mnt"
        self.mount_point.mkdir()
        run("truncate", "-s", size, self.image)
        run("mkfs.ext4", "-q", "-m0", "-E", "lazy_itable_init=0,lazy_journal_init=0", self.image)
        self._mount()

    def _mount(self):
        run("mount", "-o", "loop,commit=600", self.image, self.mount_point)

    def unmount(self):
        wait_for(lambda: subprocess.run(["umount", self.mount_point], capture_output=True).returncode == 0, 20)

    def cut_power(self, node):
        """Keeps only what had reached the device: the image lacks whatever sat in the page cache."""
        node.kill()
        run("cp", "--sparse=always", self.image, f"{self.image}.cut")
        self.unmount()
        os.replace(f"{self.image}.cut", self.image)
        self._mount()
        node.resume()
