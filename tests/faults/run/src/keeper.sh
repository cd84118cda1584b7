#!/bin/sh
# Holds the lab's namespaces until standard input closes, as it does however the run ends. The kernel then kills every
# process in them, and drops their mounts and networks. $1 is the run's folder.
trap '' HUP INT PIPE TERM
sh -c 'echo $$; exec unshare --mount --net --pid --fork --mount-proc sh -c "echo ready; cat; exit"'

# Cgroups outlive their processes. An agent names its own after its node.
cat "$1"/logs/agent-*.log 2>/dev/null | sed -n 's/.* starting node=\([0-9a-f-]\{36\}\).*/\1/p' | sort -u |
  while read -r node; do
    find /sys/fs/cgroup -depth -type d -path "*/drayman-$node*" -exec rmdir {} + 2>/dev/null
  done
[ -e "$1/findings.txt" ] || rm -rf "$1"
