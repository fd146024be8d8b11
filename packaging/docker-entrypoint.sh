#!/bin/sh
# Starts the broker in the container image, where this is also `rabbitmq-server`.
# Flags go to the broker, and any other command is run as it is.
set -eu

case ${1:--} in
  broker | rabbitmq-server) shift ;;
  -*) ;;
  *) [ "${0##*/}" = rabbitmq-server ] || exec "$@" ;;
esac

for flag; do
  case $flag in
    -h | --help | -V | --version | --check-config | --print-data-dir) exec broker "$@" ;;
  esac
done
[ "$(id -u)" = 0 ] || exec broker "$@"

# A folder mounted from the host often belongs to root. Only the broker's own part of it changes hands.
data=$(broker "$@" --print-data-dir)
install -d -o 999 -g 999 -m 0700 "$data"
find "$data" -mindepth 1 -name lost+found -prune -o ! -user 999 -exec chown --no-dereference 999:999 {} +
exec setpriv --reuid 999 --regid 999 --clear-groups broker "$@"
