# Needs the Secret `meta` with the keys raft-secret and root-password: see docs/install.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: meta
data:
  meta.toml: |
    grpc_api_address = "0.0.0.0:9191"
    admin_api_address = "0.0.0.0:28002"
    admin_api_hosts = ["meta"]

    [raft_config]
    id_from_hostname = true
    raft_dir = "/data/raft"
    raft_listen_host = "0.0.0.0"
    raft_secret_file = "/secrets/raft-secret"
    # A cluster is bootstrapped only if all three nodes report that they have none. Further pods join through them.
    single = true
    join = ["meta-0.meta-peers:28004", "meta-1.meta-peers:28004", "meta-2.meta-peers:28004"]

    [[users]]
    name = "root"
    password_file = "/secrets/root-password"
    admin = true

    [log.file]
    on = false

    [log.stderr]
    on = true
    format = "json"
---
apiVersion: v1
kind: Service
metadata:
  name: meta-peers
spec:
  clusterIP: None
  # A pod is ready only once it has found the others, so pod names must resolve before readiness.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: raft-meta
  ports:
    - name: raft
      port: 28004
    - name: grpc
      port: 9191
---
apiVersion: v1
kind: Service
metadata:
  name: meta
spec:
  selector:
    app.kubernetes.io/name: raft-meta
  ports:
    - name: grpc
      port: 9191
    - name: admin
      port: 28002
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: meta
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: raft-meta
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: meta
spec:
  serviceName: meta-peers
  replicas: 3
  # No pod becomes ready alone, so starting them in order would never get past the first.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: raft-meta
  template:
    metadata:
      labels:
        app.kubernetes.io/name: raft-meta
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        # Otherwise each start would make the private data files accessible to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: raft-meta
      containers:
        - name: meta
          image: raft-meta:0.2.0
          args:
            - --raft-advertise-host=$(POD_NAME).meta-peers
            - --grpc-api-advertise-host=$(POD_NAME).meta-peers.$(POD_NAMESPACE).svc
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: grpc
              containerPort: 9191
            - name: admin
              containerPort: 28002
            - name: raft
              containerPort: 28004
          livenessProbe:
            httpGet:
              path: /v1/health
              port: admin
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /v1/ready
              port: admin
            periodSeconds: 2
          resources:
            requests:
              cpu: 500m
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
            - name: config
              mountPath: /etc/raft-meta
            - name: secrets
              mountPath: /secrets
      volumes:
        - name: config
          configMap:
            name: meta
        - name: secrets
          secret:
            secretName: meta
            defaultMode: 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
