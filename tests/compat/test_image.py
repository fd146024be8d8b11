"""The conventions of RabbitMQ's container image, tried on a folder that stands for the image's root."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from node import BIN_DIR, _free_ports

ENTRYPOINT = Path(__file__).resolve().parents[2] / "packaging" / "docker-entrypoint.sh"

pytestmark = pytest.mark.beyond


class Container:
    def __init__(self, root):
        self.root, self.process = root, None
        self.env = {"PATH": f"{BIN_DIR}:{os.defpath}", "LEVERET_IMAGE_ROOT": root, "XDG_STATE_HOME": root / "run"}
        self.mount("var/lib/leveret")

    def write(self, path, text=""):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        with open(self.root / path, "a") as file:
            file.write(text)

    def mount(self, path, kind="ext4", source="/volumes/v"):
        (self.root / path).mkdir(parents=True, exist_ok=True)
        self.write("proc/self/mountinfo", f"90 80 8:1 {source} {self.root / path} rw - {kind} /dev/sda1 rw\n")

    def run(self, *command):
        return subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=60)

    def data_dir(self):
        return str(Path(self.run("broker", "--print-data-dir").stdout.strip()).relative_to(self.root))

    def start(self, *command):
        """With its listeners on loopback."""
        port = _free_ports()
        flags = ["--amqp", f"127.0.0.1:{port}", "--http", f"127.0.0.1:{port + 1}"]
        self.process = subprocess.Popen([*(command or ["broker"]), *flags], env=self.env)
        assert self.run("ctl", "await_startup", "-t", "30").returncode == 0

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()


@pytest.fixture
def container(tmp_path):
    made = Container(tmp_path)
    yield made
    made.stop()


def test_the_variables_make_the_first_user(own_node, monkeypatch):
    for key, value in {"USER": "app", "PASS": "secret", "VHOST": "shop"}.items():
        monkeypatch.setenv(f"RABBITMQ_DEFAULT_{key}", value)
    node = own_node("default_user = overridden")
    node.connect("shop", "app", "secret").close()
    assert node.ctl("-s", "list_users").stdout == "app\t[administrator]\n"


def test_the_node_takes_the_name_given(container):
    container.env["RABBITMQ_NODENAME"] = "hare@warren"
    container.start()
    status = container.run("ctl", "-n", "hare@warren", "cluster_status", "--formatter", "json")
    assert json.loads(status.stdout)["running_nodes"] == ["hare@warren"]


def test_the_main_file_is_read_and_then_conf_d_in_order(container):
    container.write("etc/rabbitmq/rabbitmq.conf", "default_user = main\ndefault_vhost = main\n")
    container.write("etc/rabbitmq/conf.d/20.conf", "default_user = last\n")
    container.write("etc/rabbitmq/conf.d/10.conf", "default_user = early\n")
    container.write("etc/rabbitmq/conf.d/30.conf.bak", "nonsense")
    container.start()
    assert container.run("ctl", "-s", "list_permissions", "-p", "main").stdout.startswith("last\t")


def test_variables_and_flags_name_other_files(container):
    for name in ["etc/rabbitmq/rabbitmq.conf", "a.conf", "more/b.conf"]:
        container.write(name, "net_ticktime = 1\n" if name == "a.conf" else "vhost_max = 1\n")

    def files_read(*flags):
        warnings = container.run("broker", "--check-config", *flags).stderr.splitlines()
        return [Path(line.split(":")[1]).name for line in warnings]

    assert files_read("--config", container.root / "a.conf", "--config", container.root / "more") == [
        "a.conf",
        "b.conf",
    ]
    container.env |= {"RABBITMQ_CONFIG_FILE": container.root / "a", "RABBITMQ_CONFIG_FILES": container.root / "more"}
    assert files_read() == ["a.conf", "b.conf"]


def test_what_is_not_honoured_gets_a_warning_without_its_value(container):
    container.env |= {"RABBITMQ_ERLANG_COOKIE": "plum", "RABBITMQ_DEFAULT_PASS": "plum", "RABBITMQ_OWN": "9"}
    container.write("etc/rabbitmq/rabbitmq.conf", "heartbeat = $(RABBITMQ_OWN)\n")
    container.write("etc/rabbitmq/advanced.config", "[].")
    warnings = container.run("broker", "--check-config").stderr
    assert [Path(line.split(": ")[1]).name for line in warnings.splitlines()] == [
        "advanced.config",
        "RABBITMQ_ERLANG_COOKIE",
    ]
    assert "plum" not in warnings


@pytest.mark.parametrize("volume", ["var/lib/rabbitmq", "var/lib/rabbitmq/mnesia"])
def test_data_goes_to_the_volume_that_is_mounted(container, volume):
    container.write("var/lib/rabbitmq/mnesia/rabbit@old/schema.DAT", "kept")
    assert container.data_dir() == "var/lib/leveret"
    container.mount(volume)
    assert "docs/migrating.md" in container.run("broker", "--check-config").stderr
    container.start()
    assert os.listdir(container.root / volume / "leveret") and not os.listdir(container.root / "var/lib/leveret")
    assert (container.root / "var/lib/rabbitmq/mnesia/rabbit@old/schema.DAT").read_text() == "kept"


def test_a_nodes_own_folder_may_be_the_volume(container):
    container.mount("var/lib/rabbitmq/mnesia/rabbit@old")
    assert container.data_dir() == "var/lib/rabbitmq/mnesia/rabbit@old/leveret"


@pytest.mark.parametrize("variable", ["RABBITMQ_MNESIA_BASE", "RABBITMQ_MNESIA_DIR"])
def test_a_named_folder_is_used_only_if_it_is_in_a_volume(container, variable):
    container.mount("", "overlay")
    container.env[variable] = container.root / "my data/node"
    assert container.data_dir() == "var/lib/leveret"
    assert "in no lasting volume" in container.run("broker", "--check-config").stderr
    container.mount("my\\040data")
    assert container.data_dir() == "my data/node/leveret"


@pytest.mark.parametrize("kind", [{"kind": "tmpfs"}, {"source": "/pods/1/volumes/kubernetes.io~empty-dir/home"}])
def test_a_volume_that_does_not_last_is_passed_over(container, kind):
    container.mount("var/lib/rabbitmq", **kind)
    assert container.data_dir() == "var/lib/leveret"


def test_a_plugin_that_is_not_built_in_gets_a_warning(container):
    container.write(
        "etc/rabbitmq/enabled_plugins", "\ufeff% rabbitmq_stomp\r\n[rabbitmq_management,\r\n rabbitmq_mqtt]."
    )
    (warning,) = container.run("broker", "--check-config").stderr.splitlines()
    assert "plugin rabbitmq_mqtt is not built" in warning


def test_data_that_exists_is_never_passed_over(container):
    container.mount("var/lib/rabbitmq")
    container.write("var/lib/leveret/checkpoint")
    assert container.data_dir() == "var/lib/leveret"
    assert "is not used" in container.run("broker", "--check-config").stderr
    container.write("var/lib/rabbitmq/leveret/checkpoint")
    refused = container.run("broker", "--check-config")
    assert (refused.returncode, "has data too" in refused.stderr) == (1, True)


def test_the_entry_point_runs_other_commands_as_they_are(container):
    assert container.run(ENTRYPOINT, "echo", "hello").stdout == "hello\n"
    assert container.run(ENTRYPOINT, "rabbitmq-server", "--version").stdout.startswith("broker ")


@pytest.mark.skipif(os.geteuid() != 0, reason="it changes user")
def test_the_entry_point_hands_over_only_its_own_folder_and_drops_root():
    # Not under pytest's folder, which only root may enter.
    root = Path(tempfile.mkdtemp())
    root.chmod(0o755)
    container = Container(root)
    try:
        container.mount("var/lib/rabbitmq")
        (root / "run").mkdir()
        os.chown(root / "run", 999, 999)
        shutil.copy(BIN_DIR / "broker", root / "run")
        container.env["PATH"] = f"{root / 'run'}:{container.env['PATH']}"
        container.start(ENTRYPOINT, "rabbitmq-server")
        paths = [f"/proc/{container.process.pid}", root / "var/lib/rabbitmq/leveret", root / "var/lib/rabbitmq"]
        assert [os.stat(path).st_uid for path in paths] == [999, 999, 0]
    finally:
        container.stop()
        shutil.rmtree(root)
