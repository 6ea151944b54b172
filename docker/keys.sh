#!/bin/sh
# The keys of the Compose services. Each has a volume of its own, so that a container sees only those it needs.
#   make         generates those that are missing
#   show         prints them
#   run COMMAND  runs a command with those that this container has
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
