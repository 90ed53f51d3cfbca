#!/usr/bin/env bash
# One sweep on whole Slurm nodes, on a Ray cluster that lives as long as the job.
# Submit it from the repository root, on a file system that the nodes share:
#
#   sbatch launch/slurm.sh
#   sbatch --nodes=4 launch/slurm.sh model=resnet50 gpus=8,16,32 out=runs/nodes
#
# Submitting the same line again resumes a sweep that ran out of time.
#SBATCH --job-name=scaler
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --no-kill
#SBATCH --mem=0
#SBATCH --time=04:00:00
set -euo pipefail

(($#)) || set -- +sweep=inception out=runs/inception

# Both steps find nothing to do if they were run beforehand, where there is a network.
if [[ ! -x .venv/bin/scaler ]]; then
    python3 -m venv .venv
    .venv/bin/pip install -c constraints.txt .
fi
export PATH=$PWD/.venv/bin:$PATH
for name in ${ENVIRONMENTS-tensorflow-gpu horovod}; do
    scaler env create "$name" || echo "Rows that need $name will be skipped." >&2
done

# Other users can reach these nodes' ports. The token is this job's own.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token

head=$SLURMD_NODENAME
address=$head:${RAY_PORT:-6379}
workers=$((SLURM_JOB_NUM_NODES - 1))
step=(srun --whole --cpu-bind=none)

# Ray stays in the foreground of its job steps, so ending them ends it and nothing else.
steps=()
trap 'kill "${steps[@]}" 2>/dev/null || true; wait' EXIT

"${step[@]}" --nodes=1 --ntasks=1 --nodelist="$head" \
    ray start --block --head --port="${address##*:}" --include-dashboard=false --disable-usage-stats &
steps+=($!)
deadline=$((SECONDS + 300))
until ray health-check --address="$address" 2>/dev/null; do
    if ((SECONDS > deadline)) || ! kill -0 "${steps[0]}" 2>/dev/null; then
        echo "Ray's head did not start at $address." >&2
        exit 1
    fi
    sleep 2
done

if ((workers)); then
    # The last three options keep one failed node from ending Ray on the others.
    "${step[@]}" --nodes="$workers" --ntasks="$workers" --exclude="$head" \
        --no-kill --kill-on-bad-exit=0 --wait=0 ray start --block --address="$address" &
    steps+=($!)
fi

timeout 300 python - "$address" "$SLURM_JOB_NUM_NODES" <<'PYTHON' ||
import sys, time, ray

ray.init(sys.argv[1], logging_level="error")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
PYTHON
    { echo "Not all of the $SLURM_JOB_NUM_NODES nodes joined Ray at $address." >&2; exit 1; }

RAY_ADDRESS=$address scaler cluster=ray "$@"
