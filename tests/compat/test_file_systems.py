"""File systems that do not behave as ext4 does. Needs root, xfsprogs and btrfs-progs."""

import fcntl
import subprocess

import pytest
from node import wait_for
from small_disk import run
from strain import MB, Publisher, alarm, api, declare, depth, drain, fill, offer, template

pytestmark = pytest.mark.beyond


def test_confirmed_messages_survive_a_power_cut_on_sectors_of_16_kib(on_disk):
    disk, node = on_disk("1G", mkfs="mkfs.xfs -q -b size=16384 -s size=16384", options="defaults", sector=16384)
    declare(node, ["q"])
    fill(node, template("q", 1000), 5000)
    disk.cut_power(node)
    assert drain(node, "q") == list(range(5000))


def test_the_disk_alarm_follows_a_quota_on_the_data_folder(on_disk):
    disk, node = on_disk("2G", mkfs="mkfs.xfs -q", options="prjquota")
    for command in (f"project -s -p {node.dir / 'data'} 1", "limit -p bhard=300m 1"):
        run("xfs_quota", "-x", "-c", command, disk.mount_point)
    wait_for(lambda: api(node, "nodes")[0]["disk_free"] < 320 * MB)
    declare(node, ["q"])
    confirmed = offer(Publisher(node, timeout=2), template("q", 100_000), 4000)
    assert alarm(node)
    assert confirmed > 1000
    assert drain(node, "q")[:confirmed] == list(range(confirmed))
    wait_for(lambda: not alarm(node), 20)


def test_consumers_drain_a_copy_on_write_disk_that_is_completely_full(on_disk):
    disk, node = on_disk("1G", mkfs="mkfs.btrfs -q", options="defaults")
    declare(node, ["q"])
    fill(node, template("q", 100_000), 3000)
    subprocess.run(["dd", "if=/dev/zero", f"of={disk.mount_point / 'filler'}", "bs=1M"], capture_output=True)
    wait_for(lambda: alarm(node))
    assert drain(node, "q") == list(range(3000))
    wait_for(lambda: not alarm(node), 30)
    disk.cut_power(node)
    assert depth(node, "q") == 0


def test_the_folder_is_locked_by_a_regular_file_which_is_the_kind_of_lock_that_nfs_shares(own_node):
    with open(own_node().dir / "data" / "lock", "w") as lock, pytest.raises(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
