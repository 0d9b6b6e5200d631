apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: quickstart
  namespace: doubledip
spec:
  clusterSelector: {ray.io/cluster: doubledip}
  # The store and the tracking server come from the head's environment.
  entrypoint: doubledip run quickstart --address auto
  # The driver downloads the weights and data that the store lacks, so it bypasses the head's closed proxy.
  runtimeEnvYAML: |
    env_vars:
      no_proxy: "*"
