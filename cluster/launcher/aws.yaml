cluster_name: doubledip
# `ray up` copies your token, which it creates if need be, to every node.
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1  # Edit.
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: registry.example.com/doubledip:0.1.0  # Edit: where you pushed the image.
  container_name: doubledip
  run_options:
    - --ulimit=nofile=65536:65536
    - --env=RAY_USAGE_STATS_ENABLED=0
    # The head posts one report even with usage statistics off. This port is closed.
    - --env=RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
    - --env=MLFLOW_DISABLE_TELEMETRY=true
  head_run_options:
    # Edit: one worker of the type `gpu` below. Ray does not tell a sweep what it can add.
    - --env=DOUBLEDIP_WORKERS=cpu=48,gpu=4,gpu_gib=22
  worker_run_options:
    # The launcher chooses NVIDIA's runtime, but that gives a container no GPU unless it is asked to.
    - --gpus=all
    - --env=NVIDIA_VISIBLE_DEVICES=all

head_node_type: head
available_node_types:
  head:
    # The head runs the sweep's driver and no trials.
    resources: {CPU: 0}
    node_config:
      <<: &node
        ImageId: ami-EDIT  # Ubuntu with Docker, NVIDIA's driver and its container toolkit.
        # Without a group of your own, Ray makes one that opens SSH to every address.
        NetworkInterfaces:
          - {DeviceIndex: 0, SubnetId: subnet-EDIT, Groups: [sg-EDIT], AssociatePublicIpAddress: false}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, Encrypted: true}
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: doubledip-head}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 48, GPU: 4}
    node_config:
      <<: *node
      InstanceType: g5.12xlarge
      IamInstanceProfile: {Name: doubledip-worker}
      InstanceMarketOptions: {MarketType: spot}

# The image has everything; this replaces the launcher's own installation of Ray.
setup_commands: []
head_setup_commands: []

# `ray stop` lets `ray up` restart a node. It acts inside that node's container only.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --dashboard-port=8265
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
