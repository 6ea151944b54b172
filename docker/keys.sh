#!/bin/sh
# Manages the keys and passwords of the Compose services. Each key is in a volume of its own, so that a container
# sees only the keys that it needs.
#   make         generates the keys that are missing
#   show         prints the keys that a user needs
#   run COMMAND  runs a command with this container's keys in its environment
set -eu

case $1 in
make)
    for name in api read redis grafana; do
        file=$KEYS/$name/key
        [ -s "$file" ] || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >"$file"
    done
    echo "requirepass $(cat "$KEYS/redis/key")" >"$KEYS/redis/password.conf"
    chmod 644 "$KEYS"/*/*  # Redis, Prometheus and Grafana each run as another user
    ;;
show)
    echo "OCGL_API_KEY=$(cat "$KEYS/api/key")"
    echo "OCGL_READ_KEY=$(cat "$KEYS/read/key")"
    echo "GRAFANA_PASSWORD=$(cat "$KEYS/grafana/key")"
    ;;
run)
    shift
    [ ! -e "$KEYS/api/key" ] || export OCGL_API_KEY="$(cat "$KEYS/api/key")"
    [ ! -e "$KEYS/read/key" ] || export OCGL_READ_KEY="$(cat "$KEYS/read/key")"
    [ ! -e "$KEYS/redis/key" ] || export OCGL_REDIS_URL="redis://:$(cat "$KEYS/redis/key")@$REDIS_ADDRESS"
    exec "$@"
    ;;
*)
    echo "ocgl-keys takes make, show or run." >&2
    exit 2
    ;;
esac
