#!/usr/bin/env bash
# Usage: tools/dist_train.sh CONFIG PROCESSES [train flags]
# For several machines, set NNODES, NODE_RANK, MASTER_ADDR and PORT on each.
set -eu
config=${1:?the config is missing}
processes=${2:?the number of processes is missing}
exec "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes "${NNODES:-1}" --node-rank "${NODE_RANK:-0}" --nproc-per-node "$processes" \
    --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-29500}" \
    -m mmdefect train "$config" --launcher pytorch "${@:3}"
