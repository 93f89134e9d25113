#!/bin/sh
# A fence command for nodes that run under systemd on hosts with numbered names:
#   fence_command = ["/usr/local/bin/fence-ssh.sh", "meta-", ".example.com", "raft-meta"]
# Node 2 is then the unit raft-meta on meta-2.example.com. The lost nodes' ids are appended.
#
# The script only checks, and stops no process. It fails for an unreachable host, whose node may still be running.
# To recover from dead hosts too, query their power controller in has_ended.
set -eu
prefix=$1 suffix=$2 unit=$3
shift 3

# A paused or hung process still has a PID, so only MainPID=0 means that it has exited.
has_ended() {
  state=$(ssh -o BatchMode=yes -o ConnectTimeout=5 "$prefix$1$suffix" \
    systemctl show --property=LoadState --property=MainPID "$unit") || return 1
  echo "$state" | grep -qx LoadState=loaded && echo "$state" | grep -qx MainPID=0
}

# Check each node twice, because one node could restart while the next is being checked.
for id in "$@" "$@"; do
  has_ended "$id" || { echo "node $id may still be running" >&2; exit 1; }
done
