# Every key is described in docs/configuration.md.
defaults:
  - _self_
  - framework: torch
  - model: inception3
  - strategy: allreduce
  - hardware: auto
  - data: synthetic
  - cluster: local

# What a trial is. Any of these can be an axis: gpus=1,2,4,8
gpus: 1
batch_size: null # per device, or max; null is the model's own
global_batch_size: null # holds the total fixed instead (strong scaling)
precision: null # fp32, tf32, fp16 or bf16; null is tf32 where the device has it, else fp32
compile: null # eager, graph, xla or cuda_graph; null is the framework's own
steps_per_call: 1
layout: nhwc
bucket_mb: 25
accumulate: 1 # steps per exchange and update
compression: none # fp16 or bf16 gradients on the wire
devices: null # GPU indices or UUIDs; null picks the best-connected
seed: 0

# framework=command: a script with its own training loop.
command:
  argv: null
  pattern: null
  format: null
params: {}

# How it is measured.
samples: 5 # or auto
target_ci: 0.01 # samples=auto stops when the 95% interval is within this fraction
max_samples: 30
warmup_steps: 10
steps: null # null is min_steps, or as many as fill min_window_s
min_steps: 100
min_window_s: 2
max_batch_size: 65536 # where batch_size=max gives up
timeout_s: 900
oversubscribe: false

# How the sweep runs.
out: null # null is runs/DATE-TIME
mirror: null
dry_run: false
price: null # per GPU-hour, for the estimate of dry_run
fail_fast: false
explain: false
profile: false
preflight: true
start_method: fork # or spawn

hydra:
  help:
    app_name: scaler
    template: |
      scaler runs a grid of training benchmarks and prints a scaling table.

        scaler +sweep=inception
        scaler model=resnet50,vgg16 strategy=ps_cpu,allreduce gpus=1,2,4,8 out=runs/a
        scaler report PATH...     tables, plots and HTML from results, tables and logs
        scaler compare OLD NEW    what changed between two runs
        scaler doctor             check the nodes before paying for them
        scaler env create NAME    build a worker environment

      Add dry_run=true to see a grid, --cfg job to see one point, and --config-dir DIR for your
      own sweeps and models.

      == Groups ==
      $APP_CONFIG_GROUPS
      == Keys ==
      $CONFIG
