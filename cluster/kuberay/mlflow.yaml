apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app: mlflow}
  ports:
    - port: 5000
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  # Two servers that create the schema at once fail.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: mlflow}
  template:
    metadata:
      labels: {app: mlflow}
    spec:
      automountServiceAccountToken: false
      # Otherwise the Service above sets MLFLOW_PORT to a URL, which the server reads as its port.
      enableServiceLinks: false
      containers:
        - name: mlflow
          image: doubledip:0.1.0
          command:
            - mlflow
            - server
            - --host=0.0.0.0
            - --port=5000
            - --workers=2
            - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
            - --backend-store-uri=postgresql+psycopg2://mlflow@postgres:5432/mlflow
            - --artifacts-destination=$(ARTIFACTS)
          envFrom:
            - configMapRef: {name: doubledip}
            - secretRef: {name: doubledip-s3}
          env:
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: doubledip-postgres, key: password}
          ports:
            - containerPort: 5000
          readinessProbe:
            httpGet: {path: /health, port: 5000}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
