# A CPU head on AWS that starts 8-GPU workers when a sweep asks, and ends them when it is over.
# Set the two ImageId lines. Then, from the repository root (docs/cluster.md has the details):
#
#   ray up launch/aws.yaml
#   ray exec launch/aws.yaml --tmux 'scaler +sweep=inception cluster=ray cluster.wait_s=3600 out=~/runs/inception'
#   ray rsync-down launch/aws.yaml '~/runs/' runs/
#   ray down launch/aws.yaml
cluster_name: scaler
auth_mode: token  # `ray up` copies ~/.ray/auth_token to every node, making one if need be
max_workers: 2
idle_timeout_minutes: 5

# Ray's security group admits SSH from anywhere, and everything else from the cluster only.
provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a  # one zone, since a trial may span nodes
  cache_stopped_nodes: false  # terminate idle workers: a stopped one still pays for its disk
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m6i.xlarge
      # The Deep Learning Base AMI (Ubuntu 24.04), whose id depends on the region:
      #   aws ssm get-parameter --region us-west-2 --query Parameter.Value --output text --name \
      #     /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      ImageId: ami-CHANGE-ME
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3}
  gpu:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 96, GPU: 8}
    node_config:
      InstanceType: p4d.24xlarge  # 8 × A100; p5.48xlarge has 8 × H100 and 192 CPUs
      ImageId: ami-CHANGE-ME
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 250, VolumeType: gp3}
      # For spot instances, uncomment. A sample that is lost with its node is run again.
      # InstanceMarketOptions: {MarketType: spot}

# Not the whole checkout: Ray hashes every mounted file, ignored or not.
file_mounts:
  ~/scaler/README.md: ./README.md
  ~/scaler/conf: ./conf
  ~/scaler/constraints.txt: ./constraints.txt
  ~/scaler/launch: ./launch
  ~/scaler/pyproject.toml: ./pyproject.toml
  ~/scaler/src: ./src
rsync_exclude: [__pycache__]

# Every list below is given, even if empty: Ray's defaults install a nightly build of Ray,
# end every Ray process of the machine, and open the dashboard on all interfaces.
setup_commands: []
head_setup_commands:
  - bash ~/scaler/launch/setup-vm.sh boto3 s3fs
worker_setup_commands:
  - bash ~/scaler/launch/setup-vm.sh
  # Keep those that your sweeps use. A failed build skips its rows and spares the node.
  - scaler env create horovod --framework torch || true
  # - scaler env create tensorflow-gpu || true

head_start_ray_commands:
  # A second `ray up` leaves a running head alone. Workers get an hour to build, not half of one.
  - >-
    ulimit -n 65536;
    ss -Hltn sport = :6379 | grep -q . ||
    RAY_AUTOSCALER_RECONCILE_RAY_INSTALL_STATUS_TIMEOUT_S=3600
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ulimit -n 65536; ray start --address="$RAY_HEAD_IP:6379"
