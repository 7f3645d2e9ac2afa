# A fresh Debian machine that runs systemd.
FROM onecron-test-base

# What the package depends on is only downloaded, so that the test shows that installing it brings those in.
# The first two lines save time: dpkg does not sync, and the manual pages are not indexed.
RUN echo force-unsafe-io > /etc/dpkg/dpkg.cfg.d/quick \
    && echo 'man-db man-db/auto-update boolean false' | debconf-set-selections \
    && apt-get update \
    && apt-get install -y --no-install-recommends bash-completion man-db systemd \
    && apt-get install -y --no-install-recommends --download-only ca-certificates tzdata

# systemd needs cgroups that it can write to. It sees only those below the container's own.
ENV container=docker
CMD ["sh", "-ec", "umount -R /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; exec /lib/systemd/systemd"]
