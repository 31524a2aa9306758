# Its password: kubectl -n potluck exec deployment/dashboard -- coordinator dashboard --show-password
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dashboard
spec:
  replicas: 1
  selector:
    matchLabels: { app: dashboard }
  template:
    metadata:
      labels: { app: dashboard }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: dashboard
          image: potluck-coordinator
          args: [dashboard, --host, 0.0.0.0, --no-browser, --url, "https://coordinator:7451"]
          env:
            - name: POTLUCK_DATABASE
              valueFrom: { secretKeyRef: { name: potluck, key: POTLUCK_DATABASE } }
            - name: POTLUCK_TOKEN
              valueFrom: { secretKeyRef: { name: potluck, key: owner.token } }
          ports:
            - { name: http, containerPort: 8501 }
          readinessProbe:
            httpGet: { path: /_stcore/health, port: http }
            timeoutSeconds: 10
          livenessProbe:
            httpGet: { path: /_stcore/health, port: http }
            initialDelaySeconds: 60
            timeoutSeconds: 10
          resources:
            requests: { cpu: 100m, memory: 400Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: dashboard
spec:
  selector: { app: dashboard }
  ports:
    - { name: http, port: 8501 }
