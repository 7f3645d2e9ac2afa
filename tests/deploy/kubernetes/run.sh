#!/usr/bin/env bash
# Runs deploy/kubernetes/onecron.yaml on a real Kubernetes, with the program given as $1.
# $2 is a conda prefix with Kubernetes, etcd and CoreDNS.
set -euo pipefail
program=$(realpath "$1")
tools=$(realpath "$2")
cd "$(dirname "$0")/../../.."
source tests/deploy/checks.sh
source tests/deploy/kubernetes/cluster.sh
work=$(mktemp -d)

finish() {
    if [ $? -ne 0 ]; then
        tail -n 5 "$work"/*.log || true
        kubectl --request-timeout 5s describe pods || true
        kubectl --request-timeout 5s logs --selector app=onecron --prefix || true
    fi
    stop_cluster
    rm -rf "$work"
}
trap finish EXIT

pods=(onecron-0 onecron-1 onecron-2)
onecron() { kubectl exec onecron-0 -- onecron "$@"; }
all_ready() { kubectl wait --for condition=Ready --timeout 5s pod "${pods[@]}"; }
pod_id() { kubectl get pod "$1" --output 'jsonpath={.metadata.uid}'; }

# Each run of the job `tick` notes its firing's time on its pod's volume, which outlives the pod.
ticks() {
    local pod
    for pod in "$@"; do
        kubectl exec "$pod" -- cat /var/lib/onecron/ticks
    done | sort -n
}
has_ticked_since() {
    [ "$(ticks "${@:2}" | tail -n 1)" -ge "$1" ]
}

step "Starting Kubernetes"
tests/deploy/image.sh "$program"
start_cluster

step "The manual's commands make three ready pods, on three machines"
"$program" secret | kubectl create secret generic onecron --from-file=secret=/dev/stdin
sed 's/image: onecron$/image: onecron-test/' deploy/kubernetes/onecron.yaml | kubectl apply -f -
within 180 all_ready
test "$(kubectl get pods --output 'jsonpath={.items[*].spec.nodeName}' | xargs -n 1 | sort -u | wc -l)" = 3
within 30 says 'hello from onecron on onecron-' onecron logs hello
onecron status

step "A client finds the cluster through the Service"
within 30 says hello onecron jobs --addr onecron:7700

step "An edit of the ConfigMap is picked up"
for pod in "${pods[@]}"; do
    kubectl exec "$pod" -- sh -c 'umask 0; : > /var/lib/onecron/ticks'
done
cat >"$work/jobs.cron" <<'END'
# onecron: name=tick
*/2 * * * * *  date -d "$ONECRON_SCHEDULED" '+\%s' >> /var/lib/onecron/ticks
# onecron: name=spy
@yearly  id -un; cat /etc/onecron/private/secret /proc/1/environ; ls /var/lib/onecron/data; true
# onecron: name=stuck timeout=1s
@yearly  sleep 1000
END
kubectl create configmap onecron-jobs --from-file "$work/jobs.cron" --dry-run=client --output yaml | kubectl apply -f -
within 120 says spy onecron jobs

step "A job runs as the user onecron, and can read neither the secret nor the data"
spied=$(onecron run spy --wait 2>&1)
grep -qx onecron <<<"$spied"
test "$(grep -c 'Permission denied' <<<"$spied")" = 3

step "With the few capabilities that it has, a node can still stop a run"
onecron run stuck
within 30 says 'timed' onecron runs stuck

step "A deleted pod comes back with its volume, and takes firings again"
before=$(pod_id onecron-1)
kubectl delete pod onecron-1 --timeout 60s
within 120 all_ready
test "$(pod_id onecron-1)" != "$before"
within 120 has_ticked_since "$(date +%s)" onecron-1

step "All pods are replaced, one at a time"
kubectl rollout restart statefulset onecron
kubectl rollout status statefulset onecron --timeout 300s
within 60 all_ready

step "Through all that, each firing ran exactly once"
end=$(date +%s)
within 60 has_ticked_since $((end + 4)) "${pods[@]}"
ticks "${pods[@]}" | awk -v end="$end" '$1 <= end' >"$work/ticks"
seq "$(head -n 1 "$work/ticks")" 2 "$end" | diff - "$work/ticks"
onecron audit
test "$(kubectl get pods --output 'jsonpath={..restartCount}')" = "0 0 0"
step "Passed, with $(wc -l <"$work/ticks") firings"
