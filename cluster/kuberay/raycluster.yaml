apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: doubledip
spec:
  rayVersion: 2.61.0
  # KubeRay makes a random token, in the Secret named after the cluster, and gives it to every pod.
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {idleTimeoutSeconds: 300}
  headGroupSpec:
    serviceType: ClusterIP
    # The head runs the sweep's driver and no trials.
    rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
    template:
      spec:
        enableServiceLinks: false
        containers:
          - name: ray-head
            image: doubledip:0.1.0
            envFrom:
              - configMapRef: {name: doubledip}
              - secretRef: {name: doubledip-s3}
            env:
              # Edit: one pod of the worker group below. Ray does not tell a sweep what it can add.
              - {name: DOUBLEDIP_WORKERS, value: "cpu=30,gpu=4,gpu_gib=22"}
              # A starting head asks for cloud metadata and posts a report, even with usage
              # statistics off. A proxy on a closed port stops both.
              - {name: http_proxy, value: "http://127.0.0.1:9"}
              - {name: https_proxy, value: "http://127.0.0.1:9"}
              - name: no_proxy
                value: 127.0.0.1,localhost,mlflow,.svc,.cluster.local,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
            resources:
              requests: {cpu: "4", memory: 16Gi}
              limits: {cpu: "4", memory: 16Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 1
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          enableServiceLinks: false
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: doubledip:0.1.0
              envFrom:
                - configMapRef: {name: doubledip}
                - secretRef: {name: doubledip-s3}
              # Edit: one pod should fill one of your machines.
              resources:
                requests: {cpu: "30", memory: 120Gi, nvidia.com/gpu: "4"}
                limits: {cpu: "30", memory: 120Gi, nvidia.com/gpu: "4"}
