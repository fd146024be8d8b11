"""What rabbitmq.conf may say, and what comes of it."""

import json

import pytest
import requests
from node import wait_for


def get(node, path):
    return requests.get(f"{node.http}/api/{path}", auth=("guest", "guest"), timeout=30).json()


def test_timeouts_may_be_years_long(own_node):
    """A huge value is how users switch one off."""
    node = own_node("consumer_timeout = 130000000000", "handshake_timeout = infinity")
    node.connect().close()
    assert get(node, "whoami")["name"] == "guest"


def test_a_file_may_include_others(own_node, tmp_path):
    (tmp_path / "1.conf").write_text("default_user = first\ndefault_vhost = shop\n")
    (tmp_path / "2.conf").write_text("default_user = second\n")
    own_node(f"include {tmp_path}/*.conf").connect("shop", "second").close()


def test_a_value_may_come_from_a_file(own_node, tmp_path):
    (tmp_path / "secret").write_text("plum#tree\n")
    own_node(f"default_pass = $(<{tmp_path}/secret)").connect(password="plum#tree").close()


def test_default_user_tags_replace_administrator(own_node):
    node = own_node("default_user_tags.management = true")
    assert node.ctl("-s", "list_users").stdout == "guest\t[management]\n"


def test_the_file_logs_level_does_not_silence_the_console(own_node):
    node = own_node("log.console = true", "log.console.level = info", "log.file.level = none")
    node.ctl("set_vm_memory_high_watermark", "0")
    wait_for(lambda: "alarm" in (node.dir / "out").read_text().lower())


def test_a_hyphen_after_a_shorthand_in_a_pattern_stands_for_itself(node, name):
    node.ctl("add_user", name("u"), "pw")
    node.ctl("set_permissions", name("u"), r"^[\w-.]+$", "", "")
    with node.connect(user=name("u"), password="pw") as connection:
        connection.channel().queue_declare(name("a-b"), exclusive=True)
    node.ctl("delete_user", name("u"))


@pytest.mark.parametrize(
    "rule",
    [("min_password_length", "min_length = 8"), ("password_regexp", "regexp = ^.{8}")],
    ids=lambda rule: rule[0],
)
def test_a_new_password_must_pass_the_validator(own_node, rule):
    backend = f"credential_validator.validation_backend = rabbit_credential_validator_{rule[0]}"
    node = own_node(backend, f"credential_validator.{rule[1]}", "default_pass = long enough")
    assert node.ctl("add_user", "app", "short", code=None).returncode != 0
    node.ctl("add_user", "app", "long enough")
    assert node.ctl("change_password", "app", "short", code=None).returncode != 0


@pytest.mark.parametrize("way", ["first start", "command", "import"])
def test_a_new_vhost_gets_the_defaults_that_match_its_name(own_node, tmp_path, way):
    node = own_node(
        *(f"default_users.app.{line}" for line in ["vhost_pattern = ^shop", "password = pw", "tags = management"]),
        "default_users.app.configure = ^app",
        "default_policies.operator.cap.vhost_pattern = ^shop",
        *(f"default_policies.operator.cap.{line}" for line in ["max_length_bytes = 1KB", "message_ttl = 1h"]),
        *(f"default_limits.vhosts.1.{line}" for line in ["pattern = ^shop", "max_queues = 3"]),
        f"default_vhost = {'shop' if way == 'first start' else '/'}",
    )
    if way == "command":
        node.ctl("add_vhost", "shop")
    elif way == "import":
        (tmp_path / "shop.json").write_text(json.dumps({"vhosts": [{"name": "shop"}]}))
        node.ctl("import_definitions", tmp_path / "shop.json")
        wait_for(lambda: "app" in node.ctl("list_users").stdout)
    node.ctl("add_vhost", "other")
    node.restart()

    node.connect("shop", "app", "pw").close()
    assert get(node, "users/app")["tags"] == ["management"]
    assert [(one["vhost"], one["configure"], one["read"]) for one in get(node, "users/app/permissions")] == [
        ("shop", "^app", ".*")
    ]
    assert [(one["vhost"], one["definition"]) for one in get(node, "operator-policies")] == [
        ("shop", {"max-length-bytes": 1024, "message-ttl": 3_600_000})
    ]
    assert get(node, "vhost-limits") == [{"vhost": "shop", "value": {"max-queues": 3}}]


def test_a_default_user_who_exists_keeps_their_password(own_node):
    node = own_node("default_users.app.vhost_pattern = ^shop", "default_users.app.password = default")
    node.ctl("add_user", "app", "chosen")
    node.ctl("add_vhost", "shop")
    node.connect("shop", "app", "chosen").close()
