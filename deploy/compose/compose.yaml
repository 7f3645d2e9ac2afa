# Three nodes on one machine. See docs/deploy.md.
x-node: &node
  image: ${ONECRON_IMAGE:-onecron}
  restart: unless-stopped
  # A little over ONECRON_GRACE, for which a stopping node lets its runs go on.
  stop_grace_period: 61m
  command: serve --peers n1=n1:7700,n2=n2:7700,n3=n3:7700 --log-output
  secrets:
    - source: secret
      target: /etc/onecron/private/secret

services:
  n1:
    <<: *node
    hostname: n1
    volumes: ["n1:/var/lib/onecron", "./jobs.d:/etc/onecron/jobs.d:ro"]
  n2:
    <<: *node
    hostname: n2
    volumes: ["n2:/var/lib/onecron", "./jobs.d:/etc/onecron/jobs.d:ro"]
  n3:
    <<: *node
    hostname: n3
    volumes: ["n3:/var/lib/onecron", "./jobs.d:/etc/onecron/jobs.d:ro"]

volumes:
  n1:
  n2:
  n3:

secrets:
  secret:
    file: ./secret
