"""rabbitmqadmin 1, which is a Python script, and rabbitmqadmin 2, which parses each reply strictly."""

import os
import shlex
import subprocess
import sys

import pika
import pytest
import requests

# Each line is a command, then perhaps `=>` and what its output must hold, or `!>` and what its failure must say.
VERSION_1 = """
show overview => rabbitmq_version
declare vhost name=shop
declare user name=app password=secret tags=management
declare permission vhost=shop user=app configure=.* write=.* read=.*
declare exchange name=events type=topic
declare queue name=orders durable=true queue_type=quorum
declare binding source=events destination=orders routing_key=order.#
declare policy name=capped pattern=^tmp 'definition={"max-length": 5}' apply-to=queues
declare operator_policy name=ceiling pattern=^tmp 'definition={"max-length": 9}' apply-to=queues
declare vhost_limit vhost=shop name=max-queues value=10
declare parameter component=vhost-limits name=limits 'value={"max-queues": 99}'
publish exchange=events routing_key=order.paid payload=hello => Message published
get queue=orders => hello
list queues => orders
list exchanges => events
list bindings => order.#
list connections => guest
list channels => guest
list consumers => ctag
list users => app
list vhosts => shop
list permissions => app
list policies => capped
list operator_policies => ceiling
list parameters => vhost-limits
list vhost_limits => max-queues
list nodes => NODE
export FILE
import FILE
purge queue name=orders
delete binding source=events destination=orders destination_type=queue properties_key=order.%23
delete queue name=orders
delete exchange name=events
delete policy name=capped
delete operator_policy name=ceiling
delete parameter component=vhost-limits name=limits
delete vhost_limit vhost=shop name=max-queues
delete permission vhost=shop user=app
delete user name=app
delete vhost name=shop
close connection 'name=CONNECTION'
declare parameter component=shovel name=s 'value={}' !> not built
"""

VERSION_2 = """
show overview => Leveret
show churn
show memory_breakdown_in_bytes --node NODE
show memory_breakdown_in_percent --node NODE
nodes list => NODE
plugins list_all => rabbitmq_management
plugins list_on_node --node NODE => rabbitmq_management
feature_flags list => quorum_queue
feature_flags enable --name quorum_queue
feature_flags enable_all
deprecated_features list
deprecated_features list_used
health_check local_alarms
health_check cluster_wide_alarms
health_check node_is_quorum_critical
health_check port_listener --port PORT
health_check port_listener --port 1 !> nothing listens
health_check protocol_listener --protocol amqp
health_check protocol_listener --protocol mqtt !> nothing listens
vhosts declare --name shop --description 'The shop' --default-queue-type quorum
vhosts list => The shop
vhosts enable_deletion_protection --name shop
vhosts delete --name shop !> protected
vhosts disable_deletion_protection --name shop
users declare --name app --password secret --tags management
users list => app
--vhost shop permissions declare --username app --configure .* --read .* --write .*
permissions list => app
user_limits declare --username app --name max-connections --value 5
user_limits list => max-connections
--vhost shop vhost_limits declare --name max-queues --value 5
--vhost shop vhost_limits list => max-queues
exchanges declare --name events --type topic
exchanges list => events
queues declare --name orders --type quorum --durable true
bindings declare --source events --destination-type queue --destination orders --routing-key order.#
bindings list => order.#
publish message --exchange events --routing-key order.paid --payload hello
get messages --queue orders --ack-mode ack_requeue_true => hello
queues list => orders
queues show --name orders => NODE
queues rebalance
policies declare --name capped --pattern ^tmp --apply-to queues --definition '{"max-length": 5}'
policies patch --name capped --definition '{"message-ttl": 1000}'
policies list => message-ttl
policies list_matching_object --name tmp.1 --type queues => capped
operator_policies declare --name ceiling --pattern ^tmp --apply-to queues --definition '{"max-length": 9}'
operator_policies list => ceiling
parameters set --component vhost-limits --name limits --value '{"max-queues": 99}'
parameters list_all => vhost-limits
global_parameters set --name owner --value '{"team": "shop"}'
global_parameters list => owner
connections list => guest
connections list_of_user --username guest => CONNECTION
channels list => CONNECTION
list consumers => watched
definitions export --file FILE
definitions import --file FILE
definitions export_from_vhost --file FILE
--vhost shop definitions import_into_vhost --file FILE
queues purge --name orders
bindings delete --source events --destination-type queue --destination orders --routing-key order.#
queues delete --name orders
exchanges delete --name events
policies delete --name capped
operator_policies delete --name ceiling
parameters clear --component vhost-limits --name limits
global_parameters clear --name owner
--vhost shop vhost_limits delete --name max-queues
user_limits delete --username app --name max-connections
--vhost shop permissions delete --username app
users delete --name app
vhosts delete --name shop
connections close_of_user --username guest
declare stream --name s --expiration 1D !> stream
"""


@pytest.mark.parametrize("version", [1, 2])
def test_a_broker_is_inspected_provisioned_and_cleared_again(node, tmp_path, version):
    def get(path):
        return requests.get(f"{node.http}/api/{path}", auth=("guest", "guest")).json()

    program = [sys.executable] * (version == 1) + [os.environ[f"RABBITMQADMIN_{version}"]]
    program += ["--host", "127.0.0.1", "--port", str(node.port + 1)] + ["--non-interactive"] * (version == 2)
    connection = node.connect()
    channel = connection.channel()
    channel.queue_declare("watched", durable=True)
    channel.basic_consume("watched", print)
    before = get("definitions")

    script = VERSION_1 if version == 1 else VERSION_2
    facts = {"NODE": get("overview")["node"], "CONNECTION": get("connections")[0]["name"], "PORT": node.port}
    for word, value in {**facts, "FILE": tmp_path / "definitions.json"}.items():
        script = script.replace(word, str(value))
    failures = []
    for line in script.strip().splitlines():
        must_fail = " !> " in line
        command, _, expected = line.partition(" !> " if must_fail else " => ")
        environment = {**os.environ, "HOME": str(tmp_path)}
        done = subprocess.run(program + shlex.split(command), env=environment, capture_output=True, text=True)
        if (done.returncode != 0) != must_fail or expected not in done.stdout + done.stderr:
            failures.append(f"{command}: exit {done.returncode}: {done.stdout}{done.stderr}")
    assert not failures, "\n".join(failures)

    assert get("definitions") == before
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
        connection.sleep(10)
