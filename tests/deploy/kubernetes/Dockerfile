# A machine for Kubernetes. run.sh mounts the programs of Kubernetes itself.
FROM onecron-test-base
RUN apt-get update \
    && apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
        containerd containernetworking-plugins iproute2 iptables openssl
