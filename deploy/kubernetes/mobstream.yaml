# Two processes and two sites, for Kubernetes 1.28 or later. docs/guides/deploy.md has the steps, among
# them the three Secrets. The broker is not part of this.
apiVersion: v1
kind: Namespace
metadata:
  name: mobstream
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: mobstream
  namespace: mobstream
data:
  mobstream.toml: |
    [mqtt]
    broker = "mqtts://broker.example.org:8883"
    username = "mobstream"
    protocol = "5"
    password_file = "/etc/mobstream/mqtt/password"
    ca_file = "/etc/mobstream/mqtt/ca.crt"

    [privacy]
    key_file = "/etc/mobstream/key/pseudonym.key"

    [http]
    host = "0.0.0.0"
    port = 8750
    token_file = "/etc/mobstream/http/http.token"
    device_token_file = "/etc/mobstream/http/http-device.token"

    [cluster]
    # One for each replica. A pod finds its own full name in /etc/hosts, before DNS has it.
    addresses = [
      "mobstream-0.mobstream.mobstream.svc.cluster.local:2101",
      "mobstream-1.mobstream.mobstream.svc.cluster.local:2101",
    ]

    # A time zone cannot change after the site's first event.
    [sites.north]
    timezone = "Europe/Berlin"
    cluster.owner = 0

    [sites.south]
    timezone = "Europe/Berlin"
    cluster.owner = 1
---
# Processes exchange pickles with no authentication, so whoever reaches port 2101 can run code in
# the pod. This policy is all that prevents it, and only if the network plugin enforces policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mobstream
  namespace: mobstream
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: mobstream
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: mobstream
      ports:
        - {protocol: TCP, port: 2101}
    # Prometheus. Add your ingress controller, if it is to serve the dashboard.
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - {protocol: TCP, port: 8750}
  egress:
    - to:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: mobstream
      ports:
        - {protocol: TCP, port: 2101}
    # DNS and the broker, wherever they are. Add `to` once you know.
    - ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    - ports:
        - {protocol: TCP, port: 8883}
---
apiVersion: v1
kind: Service
metadata:
  name: mobstream
  namespace: mobstream
spec:
  clusterIP: None
  # The processes must find each other before any of them can work.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: mobstream
  ports:
    - {name: cluster, port: 2101}
    - {name: http, port: 8750}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: mobstream
  namespace: mobstream
spec:
  serviceName: mobstream
  replicas: 2
  podManagementPolicy: Parallel
  # A rolling update would join two releases in one dataflow. Delete all the pods together.
  updateStrategy:
    type: OnDelete
  selector:
    matchLabels:
      app.kubernetes.io/name: mobstream
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mobstream
    spec:
      automountServiceAccountToken: false
      # A Service's variables could be named MOBSTREAM_*, and be read as settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        # When one process dies the others exit, and the kubelet starts them all again.
        - name: mobstream
          image: mobstream:local
          args: [run]
          env:
            - name: MOBSTREAM_CONFIG
              value: /etc/mobstream/config/mobstream.toml
            - name: MOBSTREAM_CLUSTER_PROCESS
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
          ports:
            - {name: cluster, containerPort: 2101}
            - {name: http, containerPort: 8750}
          # A process that owns no site opens no HTTP port, and cannot have these.
          readinessProbe:
            httpGet: {path: "/healthz?skip=clock,delivery,rejects", port: http}
            timeoutSeconds: 5
          # A restart mends no broker, outlet or feed, and the worker may be waiting for a long `forget`.
          livenessProbe:
            httpGet: {path: "/healthz?skip=broker,worker,clock,delivery,rejects", port: http}
            timeoutSeconds: 5
            periodSeconds: 30
            failureThreshold: 10
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/mobstream}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/mobstream/config, readOnly: true}
            - {name: mqtt, mountPath: /etc/mobstream/mqtt, readOnly: true}
            - {name: key, mountPath: /etc/mobstream/key, readOnly: true}
            - {name: http, mountPath: /etc/mobstream/http, readOnly: true}
      volumes:
        - name: tmp
          emptyDir: {}
        - name: config
          configMap:
            name: mobstream
        - name: mqtt
          secret:
            secretName: mobstream-mqtt
            defaultMode: 288 # 0440
        - name: http
          secret:
            secretName: mobstream-http
            defaultMode: 288 # 0440
        # Apart from the data, so that no snapshot of a volume holds it.
        - name: key
          secret:
            secretName: mobstream-key
            defaultMode: 288 # 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 50Gi
