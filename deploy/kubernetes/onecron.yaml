# Three nodes. Needs the Secret `onecron` and an image: see docs/deploy.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: onecron-jobs
data:
  jobs.cron: |
    # onecron: name=hello
    */5 * * * * *  echo "hello from $USER on $ONECRON_NODE"
---
# The nodes' own names. They must resolve before a node is ready, since it takes a majority to become so.
apiVersion: v1
kind: Service
metadata:
  name: onecron-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: onecron}
  ports: [{name: onecron, port: 7700}]
---
# For clients: ONECRON_ADDR=onecron:7700
apiVersion: v1
kind: Service
metadata:
  name: onecron
spec:
  selector: {app: onecron}
  ports: [{name: onecron, port: 7700}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: onecron
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: onecron}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: onecron
spec:
  serviceName: onecron-peers
  replicas: 3
  # A cluster is founded only when all three are there.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: onecron}
  template:
    metadata:
      labels: {app: onecron}
    spec:
      # A little over ONECRON_GRACE, for which a stopping node lets its runs go on.
      terminationGracePeriodSeconds: 3660
      automountServiceAccountToken: false
      # They would add variables whose names start with ONECRON_.
      enableServiceLinks: false
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: onecron}
      containers:
        - name: onecron
          image: onecron
          imagePullPolicy: IfNotPresent
          env:
            - name: ONECRON_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: ONECRON_PEERS
              value: onecron-0=onecron-0.onecron-peers:7700,onecron-1=onecron-1.onecron-peers:7700,onecron-2=onecron-2.onecron-peers:7700
            # The top of a volume may be open to all. The node makes this directory for itself alone.
            - {name: ONECRON_DATA, value: /var/lib/onecron/data}
            - {name: ONECRON_LOG_FORMAT, value: json}
          ports: [{name: onecron, containerPort: 7700}]
          securityContext:
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            # To start jobs as their user and in that user's home, and to stop them.
            capabilities: {drop: [ALL], add: [SETUID, SETGID, DAC_OVERRIDE, KILL]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          # Liveness needs no majority, so an outage restarts nothing.
          livenessProbe:
            httpGet: {path: /healthz, port: onecron, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: onecron, scheme: HTTPS}
            periodSeconds: 2
          volumeMounts:
            - {name: data, mountPath: /var/lib/onecron}
            - {name: secret, mountPath: /etc/onecron/private, readOnly: true}
            - {name: jobs, mountPath: /etc/onecron/jobs.d, readOnly: true}
      volumes:
        # Only root can read it, and jobs run as the user `onecron`. An fsGroup would undo that.
        - name: secret
          secret: {secretName: onecron, defaultMode: 256}
        - name: jobs
          configMap: {name: onecron-jobs}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
