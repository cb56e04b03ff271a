#!/bin/sh
# Looks after the Redis Cluster. The password is read from REDISCLI_AUTH.
#
#   cluster.sh form REPLICAS HOST...   makes a cluster of new nodes; reunites old ones
#   cluster.sh hand-over HOST          has a primary's replica take its place, before it stops
#   cluster.sh ready HOST              succeeds unless the node is loading or catching up
set -eu

port=${REDIS_PORT:-6379}

ask() {
    node=$1
    shift
    timeout 5 redis-cli -e -h "$node" -p "$port" "$@"
}

# The address at which a node was reached, since CLUSTER MEET takes no names.
address_of() {
    ask "$1" client info | sed 's/.* laddr=\[\{0,1\}\([^] ]*\)\]\{0,1\}:[0-9]* .*/\1/'
}

form() {
    replicas=$1
    shift
    nodes=
    is_new=yes
    for host; do
        until ask "$host" ping >/dev/null 2>&1; do
            echo "Waiting for $host"
            sleep 1
        done
        nodes="$nodes $(address_of "$host"):$port"
        ask "$host" cluster info | grep -q '^cluster_slots_assigned:0' || is_new=no
    done

    if [ "$is_new" = yes ]; then
        # shellcheck disable=SC2086 # $nodes is a list of words
        exec redis-cli --cluster create $nodes --cluster-replicas "$replicas" --cluster-yes
    fi
    # Nodes remember each other by address, so they are lost if all come back at new ones.
    for address in $nodes; do
        ask "$1" cluster meet "${address%:*}" "$port" >/dev/null
    done
    sleep 5
    for host; do
        follow_primary "$host"
    done
}

# A replica that hears of its primary's new address from a third node keeps dialling the old one.
follow_primary() {
    primary=$(ask "$1" cluster nodes | awk '$3 == "myself,slave" { print $4 }')
    [ -n "$primary" ] || return 0
    dialled=$(ask "$1" role | sed -n 2p)
    ask "$1" cluster nodes | grep -qF "$primary $dialled:" || ask "$1" cluster replicate "$primary"
}

is_primary() {
    [ "$(ask "$1" role | head -n 1)" = master ]
}

hand_over() {
    is_primary "$1" || return 0
    # ROLE gives the role, an offset, and then each replica's address.
    replica=$(ask "$1" role | sed -n 3p)
    [ -n "$replica" ] || return 0
    ask "$replica" cluster failover
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        # Sleeping even after the change gives gateways time to be redirected.
        sleep 1
        is_primary "$1" || return 0
    done
    return 1
}

ready() {
    ask "$1" ping >/dev/null && ! ask "$1" info replication | grep -q '^master_link_status:down'
}

action=$1
shift
case $action in
form) form "$@" ;;
hand-over) hand_over "$1" ;;
ready) ready "$1" ;;
*)
    echo "cluster.sh: no action is named $action" >&2
    exit 2
    ;;
esac
