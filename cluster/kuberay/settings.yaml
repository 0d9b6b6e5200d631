apiVersion: v1
kind: ConfigMap
metadata:
  name: doubledip
data:
  DOUBLEDIP_STORE: s3://your-bucket/store  # Edit.
  ARTIFACTS: s3://your-bucket/mlflow  # Edit.
  AWS_DEFAULT_REGION: us-east-1  # Edit, and add AWS_ENDPOINT_URL for a server other than Amazon's.
  MLFLOW_TRACKING_URI: http://mlflow:5000
  MLFLOW_DISABLE_TELEMETRY: "true"
  RAY_USAGE_STATS_ENABLED: "0"
