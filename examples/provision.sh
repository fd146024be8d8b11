#!/bin/sh
# Sets up a shop's vhost, user and queues. It is safe to run again. Standard input gives the user's password:
#
#   examples/provision.sh < password.txt
set -eu

ctl -q await_startup
ctl -q add_vhost shop
if ctl -s list_users | cut -f 1 | grep -qx shop-app; then
  ctl -q change_password shop-app
else
  ctl -q add_user shop-app
fi
# The application may publish and consume, but not change the topology.
ctl -q -p shop set_permissions shop-app '' '^events$' '^orders$'

ctl -q -p shop declare exchange events --type topic
ctl -q -p shop declare queue orders.dead
ctl -q -p shop declare queue orders --retry-min 1s --retry-max 5m --retry-multiplier 2 --delivery-limit 10 \
  --dead-letter-queue orders.dead
ctl -q -p shop bind events orders 'order.#'
# Limits go in a policy, which can be changed without deleting the queue.
ctl -q -p shop set_policy bounded '^orders$' '{"max-length": 1000000, "overflow": "reject-publish"}' --apply-to queues

ctl -p shop check_topology
