# NOT RUN: this manifest has not been applied to a cluster. docs/guides/deploying.md has the steps.
apiVersion: v1
kind: Service
metadata:
  name: tensorwell
spec:
  selector:
    app: tensorwell
  ports:
    - name: s3
      port: 9000
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tensorwell
spec:
  serviceName: tensorwell
  # Each replica would have a store of its own. For several, use a shared store.
  replicas: 1
  selector:
    matchLabels:
      app: tensorwell
  template:
    metadata:
      labels:
        app: tensorwell
    spec:
      # Requests in flight get 30 s.
      terminationGracePeriodSeconds: 45
      # Otherwise the Service's name becomes variables that start with TENSORWELL_.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: tensorwell
          image: tensorwell:latest
          imagePullPolicy: IfNotPresent
          # The default is a thread for each core of the node, whatever the pod's share.
          args: ["serve", "--listen", "0.0.0.0:9000", "--threads", "4"]
          envFrom:
            - secretRef:
                name: tensorwell-key
          ports:
            - name: s3
              containerPort: 9000
          resources:
            requests:
              cpu: "4"
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: ["ALL"]
          startupProbe:
            httpGet: {path: /_health, port: s3}
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /_health, port: s3}
          livenessProbe:
            tcpSocket: {port: s3}
          volumeMounts:
            - name: data
              mountPath: /data
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: ["ReadWriteOnce"]
        resources:
          requests:
            storage: 500Gi
