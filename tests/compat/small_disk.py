"""A real file system in a loop device. Needs root."""

import os
import subprocess

from node import wait_for

EXT4 = "mkfs.ext4 -q -m0 -E lazy_itable_init=0,lazy_journal_init=0"


class Unsupported(Exception):
    """This kernel cannot make or mount such a disk."""


def run(*command):
    return subprocess.run([str(word) for word in command], check=True, capture_output=True, text=True).stdout


class Disk:
    def __init__(self, folder, size, mkfs=EXT4, options="commit=600", sector=512):
        self.image, self.mount_point = folder / "disk.img", folder / "mnt"
        self.options, self.sector = options, sector
        self.mount_point.mkdir()
        run("truncate", "-s", size, self.image)
        run(*mkfs.split(), self.image)
        try:
            self._mount()
        except subprocess.CalledProcessError as error:
            if mkfs == EXT4:
                raise
            raise Unsupported(error.stderr) from error

    def _mount(self):
        device = run("losetup", "--find", "--show", "--sector-size", self.sector, self.image).strip()
        try:
            run("mount", "-o", self.options, device, self.mount_point)
        finally:
            # A device that is in use is detached only once it is unmounted.
            run("losetup", "--detach", device)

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
