#!/bin/sh
# A fence command for a StatefulSet whose pods take their ids from their names:
#   fence_command = ["/usr/local/bin/fence-kubectl.sh", "default", "raft-meta"]
# Node 2 is then the pod raft-meta-2 in the namespace default. The lost nodes' ids are appended.
#
# The script only checks, and stops no pod. It needs `get` on pods and nodes. Never delete these pods with --force,
# which removes the record of a pod that may still run.
set -eu
namespace=$1 statefulset=$2
shift 2

has_ended() {
  pod=$(kubectl --request-timeout=5s --namespace "$namespace" get pod "$statefulset-$1" --ignore-not-found \
    --output 'jsonpath={.spec.nodeName}/{.status.containerStatuses[*].state.running.startedAt}') || return 1
  host=${pod%%/*} started=${pod#*/}
  # The pod is deleted, or not scheduled yet.
  [ -n "$host" ] || return 0
  [ -z "$started" ] || return 1
  # The pod's status may be stale unless its host is Ready.
  [ "$(kubectl --request-timeout=5s get node "$host" \
    --output 'jsonpath={.status.conditions[?(@.type=="Ready")].status}')" = True ]
}

# Check each node twice, because one node could restart while the next is being checked.
for id in "$@" "$@"; do
  has_ended "$id" || { echo "node $id may still be running" >&2; exit 1; }
done
