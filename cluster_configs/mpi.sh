#!/usr/bin/env bash
# Runs a command on a Dask cluster made of MPI ranks (dask-mpi), then stops the cluster.
# Call it inside your job's allocation, from a directory that every node sees:
#   RANKS=9 INTERFACE=ib0 cluster_configs/mpi.sh dask-dbscan cluster points.parquet --output out.parquet
# The command gets `--scheduler FILE --workers N` appended.
set -euo pipefail

ranks=${RANKS:-3}            # One scheduler; the other ranks are workers.
interface=${INTERFACE:-ib0}  # The network between the nodes: see `ip -brief address`.
threads=${THREADS:-1}        # For each worker.
memory=${MEMORY:-4GB}        # For each worker.

shared=$(mktemp -d "$PWD/.dask-dbscan.XXXXXX")  # Readable by you alone.
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$shared"' EXIT

# Only holders of this run's key may connect.
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 30 \
  -subj /CN=dask-dbscan -keyout "$shared/key.pem" -out "$shared/cert.pem" 2>/dev/null
cat >"$shared/dask.yaml" <<END
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: "$shared/cert.pem"
      scheduler: &key {cert: "$shared/cert.pem", key: "$shared/key.pem"}
      worker: *key
      client: *key
END
export DASK_CONFIG=$shared/dask.yaml

# Each rank keeps spilled data and compiled kernels on its node's own disk.
rank='
  export DASK_CONFIG=$1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1
  scratch=$(mktemp -d) || exit
  trap "rm -rf \"$scratch\"" EXIT
  export NUMBA_CACHE_DIR=${NUMBA_CACHE_DIR-$scratch/kernels}
  dask-mpi --local-directory "$scratch" "${@:2}"'
mpiexec -n "$ranks" bash -c "$rank" rank "$DASK_CONFIG" \
  --scheduler-file "$shared/scheduler.json" --protocol tls --interface "$interface" \
  --nthreads "$threads" --memory-limit "$memory" --worker-class distributed.Worker \
  --dashboard-address 127.0.0.1:0 --worker-options '{"dashboard_address": "127.0.0.1:0"}' \
  </dev/null >dask-dbscan-mpi.log 2>&1 &

until [[ -s $shared/scheduler.json ]]; do
  kill -0 $! 2>/dev/null || { cat dask-dbscan-mpi.log >&2; exit 1; }
  sleep 0.2
done
"$@" --scheduler "$shared/scheduler.json" --workers $((ranks - 1))
