# shellcheck shell=bash
# A real Kubernetes of four containers, on a network that has no way out: one for control, and three workers.
# Whoever sources this sets $tools, a conda prefix with Kubernetes, etcd and CoreDNS, and $work, an empty directory.
cluster=onecron-test-k8s

kubectl() {
    "${tools:?}/bin/kubectl" --kubeconfig "${work:?}/kubeconfig" --cache-dir "$work/cache" "$@"
}

make_images() {
    docker build -q --network host -t onecron-test-machine tests/deploy/kubernetes
    # Each pod needs a container that does nothing but hold its network.
    printf 'FROM onecron-test-base\nENTRYPOINT ["sleep", "infinity"]\n' | docker build -q -t onecron-test-pause -
    docker save -o "$work/images.tar" onecron-test onecron-test-pause
}

make_kubeconfig() {
    local token
    token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
    echo "$token,admin,admin,system:masters" >"$work/tokens"
    cat >"$work/kubeconfig" <<END
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://10.77.0.10:6443", insecure-skip-tls-verify: true}}]
users: [{name: test, user: {token: "$token"}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
END
}

# start_machine NAME ADDRESS ROLE...
start_machine() {
    docker run --detach --name "$cluster-$1" --hostname "$1" --network $cluster --ip "$2" \
        --cap-add SYS_ADMIN --cap-add NET_ADMIN --cap-add SYS_PTRACE --cgroupns private \
        --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined \
        --tmpfs /run:exec --volume /var/lib/containerd --volume /var/lib/kubelet \
        --volume /var/lib/volume --volume "$tools:/tools:ro" --volume "$work:/shared" \
        --volume "$PWD/tests/deploy/kubernetes:/tests:ro" onecron-test-machine /tests/machine.sh "${@:3}" >/dev/null
}

# Each worker offers one local volume, in the default storage class.
add_volumes() {
    local number
    kubectl apply -f - <<END
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
END
    for number in 1 2 3; do
        kubectl apply -f - <<END
apiVersion: v1
kind: PersistentVolume
metadata: {name: worker$number}
spec:
  storageClassName: local
  capacity: {storage: 4Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /var/lib/volume}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [worker$number]}]}]
END
    done
}

start_cluster() {
    local number
    make_images
    make_kubeconfig
    docker network create --internal --subnet 10.77.0.0/16 $cluster >/dev/null
    start_machine control 10.77.0.10 control
    for number in 1 2 3; do
        start_machine "worker$number" "10.77.0.1$number" worker $number
    done
    within 300 kubectl wait --for condition=Ready node/worker{1,2,3} --timeout 5s
    add_volumes
}

stop_cluster() {
    docker rm --force --volumes $cluster-{control,worker1,worker2,worker3} >/dev/null
    docker network rm $cluster >/dev/null
}
