#!/usr/bin/env bash
# One process per device on this machine:  trainers/torchrun.sh 4 --data DATA.h5 --out DIR
set -euo pipefail
devices=${1:?usage: trainers/torchrun.sh DEVICES --data DATA.h5 --out DIR}
shift
exec torchrun --nnodes 1 --nproc-per-node "$devices" --master-addr 127.0.0.1 --master-port "${MASTER_PORT:-29500}" \
  -m stable_worldmodel train --devices "$devices" "$@"
