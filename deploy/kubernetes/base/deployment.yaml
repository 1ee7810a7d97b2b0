apiVersion: apps/v1
kind: Deployment
metadata:
  name: lancefeed
spec:
  selector:
    matchLabels: {app: lancefeed}
  template:
    metadata:
      labels: {app: lancefeed}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      # A Service named lancefeed would otherwise set LANCEFEED_PORT to a URL.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: lancefeed}
      containers:
        - name: worker
          image: lancefeed
          envFrom:
            - configMapRef: {name: lancefeed}
          env:
            - {name: LANCEFEED_METRICS_PORT, value: "9090"}
            - {name: LANCEFEED_TOKEN_FILE, value: /run/lancefeed/token}
            - {name: LANCEFEED_CACHE_DIR, value: /cache}
            - {name: LANCEFEED_CACHE_DIR_GIB, value: "18"}
            # Without a CPU limit, a worker would take the whole node's cores for its own.
            - name: LOKY_MAX_CPU_COUNT
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          ports:
            - {name: grpc, containerPort: 7878}
            - {name: data, containerPort: 7879}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            grpc: {port: 7878}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            grpc: {port: 7878}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 7878}
            periodSeconds: 15
            timeoutSeconds: 10
          resources:
            requests: {cpu: "2", memory: 4Gi, ephemeral-storage: 20Gi}
            # The worker sizes itself by this limit: see docs/reference/workers.md.
            limits: {memory: 6Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /run/lancefeed, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: cache, mountPath: /cache}
      volumes:
        - name: token
          secret: {secretName: lancefeed-token}
        - name: tmp
          emptyDir: {}
        - name: cache
          emptyDir: {sizeLimit: 20Gi}
