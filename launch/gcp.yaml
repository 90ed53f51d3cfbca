# A CPU head on Google Cloud that starts 8-GPU workers when a sweep asks, and ends them when it is
# over. Set project_id. Then, from the repository root (docs/cluster.md has the details):
#
#   ray up launch/gcp.yaml
#   ray exec launch/gcp.yaml --tmux 'scaler +sweep=inception cluster=ray cluster.wait_s=3600 out=~/runs/inception'
#   ray rsync-down launch/gcp.yaml '~/runs/' runs/
#   ray down launch/gcp.yaml
cluster_name: scaler
auth_mode: token  # `ray up` copies ~/.ray/auth_token to every node, making one if need be
max_workers: 2
idle_timeout_minutes: 5

# Ray adds no firewall rule. The default network admits none of Ray's ports from outside.
provider:
  type: gcp
  project_id: CHANGE-ME
  region: us-central1
  availability_zone: us-central1-a
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 4}
    node_config:
      machineType: n2-standard-4
      disks:
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 150
            # The same on every node: Ray needs one version of Python throughout.
            sourceImage: &image projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2404-nvidia-580
  gpu:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 96, GPU: 8}
    node_config:
      machineType: a2-highgpu-8g  # 8 × A100
      disks:
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 250
            sourceImage: *image
      metadata:
        items:
          - {key: install-nvidia-driver, value: "True"}
      scheduling:
        onHostMaintenance: TERMINATE  # machines with GPUs cannot migrate
        # For spot instances, uncomment. A sample that is lost with its node is run again.
        # provisioningModel: SPOT
        # instanceTerminationAction: DELETE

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
initialization_commands:
  # The image points NCCL at a network that a2 machines lack, and NCCL then cannot start. The head's
  # variables travel to the ranks too. Delete this line for a3-ultragpu or a4 machines.
  - sudo rm -f /etc/profile.d/nccl_env.sh
head_setup_commands:
  - bash ~/scaler/launch/setup-vm.sh google-api-python-client cryptography gcsfs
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
