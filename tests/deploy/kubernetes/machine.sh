#!/usr/bin/env bash
# The first process of each container that run.sh makes: `machine.sh control`, or `machine.sh worker NUMBER`.
# /shared is common to all of them, and takes their logs.
set -euo pipefail
PATH=/tools/bin:$PATH
export KUBECONFIG=/shared/kubeconfig

start() {
    "$@" >"/shared/$HOSTNAME-$1.log" 2>&1 &
}

control() {
    start etcd --data-dir /run/etcd
    openssl genrsa -out /run/accounts.key 2048
    start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 10.77.0.10 --cert-dir /run/api \
        --token-auth-file /shared/tokens --service-cluster-ip-range 10.96.0.0/24 \
        --service-account-issuer test --service-account-key-file /run/accounts.key \
        --service-account-signing-key-file /run/accounts.key --kubelet-preferred-address-types InternalIP
    until kubectl get --raw /readyz >/dev/null 2>&1; do
        sleep 1
    done
    start kube-controller-manager --kubeconfig $KUBECONFIG --leader-elect=false
    start kube-scheduler --kubeconfig $KUBECONFIG --leader-elect=false

    # Answers are cached for 30 seconds, as in a cluster made by kubeadm.
    cat >/run/Corefile <<END
.:53 {
    kubernetes cluster.local {
        kubeconfig $KUBECONFIG test
        ttl 30
    }
    cache 30
}
END
    start coredns -conf /run/Corefile
}

worker() {
    local number=$1 setting

    # The kubelet changes these settings, which belong to the whole host. It gets copies to change.
    for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
        kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
        install -D /dev/null /run/settings/$setting
        cat /proc/sys/$setting >/run/settings/$setting
        mount --bind /run/settings/$setting /proc/sys/$setting
    done
    mount --make-rshared /
    # It also wants the kernel's log, to learn of processes that ran out of memory. It gets an empty one.
    mkfifo /dev/kmsg
    exec 3<>/dev/kmsg

    # Pods get cgroups below the container's own.
    findmnt --list --noheadings --output TARGET --types cgroup,cgroup2 | xargs -n 1 mount -o remount,bind,rw
    # In cgroup v2, a cgroup that has processes cannot give controllers to its children.
    if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
        mkdir /sys/fs/cgroup/init
        xargs -n 1 </sys/fs/cgroup/cgroup.procs >/sys/fs/cgroup/init/cgroup.procs || true
        sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
    fi

    # Worker N has the address 10.77.0.1N, and its pods are in 10.77.N.0/24.
    mkdir -p /etc/cni/net.d /var/lib/volume
    cat >/etc/cni/net.d/pods.conf <<END
{"cniVersion": "0.4.0", "name": "pods", "type": "ptp",
 "ipam": {"type": "host-local", "subnet": "10.77.$number.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}
END

    # A container may not be allowed to shield processes from the OOM killer, so that is not tried.
    cat >/run/containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/onecron-test-pause:latest"
restrict_oom_score_adj = true
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
END
    start containerd --config /run/containerd.toml
    until ctr version >/dev/null 2>&1; do
        sleep 1
    done
    ctr --namespace k8s.io images import /shared/images.tar

    # Nobody outside the test's own network can reach this kubelet, so it asks for no credentials.
    cat >/run/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [10.77.0.10]
clusterDomain: cluster.local
resolvConf: ""
failSwapOn: false
oomScoreAdj: 0
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
syncFrequency: 10s
END
    until kubectl get --raw /readyz >/dev/null 2>&1; do
        sleep 1
    done
    start kubelet --config /run/kubelet.yaml --kubeconfig $KUBECONFIG --node-ip "10.77.0.1$number"
    start kube-proxy --kubeconfig $KUBECONFIG --conntrack-max-per-core 0
}

# The only routes are those to the other machines and their pods.
ip route flush exact default
for other in 1 2 3; do
    if [ "$other" != "${2:-}" ]; then
        ip route add "10.77.$other.0/24" via "10.77.0.1$other"
    fi
done
"$@"
wait -n
