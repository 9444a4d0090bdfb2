# LSF through dask-jobqueue. Run the command where you submit jobs:
#   dask-dbscan cluster points.parquet --output out.parquet --cluster cluster_configs/lsf.yaml
# All traffic uses TLS, with a key made for the run.
dask-dbscan:
  workers: 4
  wait: 2 hours  # For the first job to leave the queue.

jobqueue:
  lsf:
    # Change these for your site.
    interface: ib0  # The network between this machine and the nodes: see `ip -brief address`.
    queue: null     # null is the site's default.
    project: null

    # One job is one worker.
    name: dask-dbscan
    cores: 8
    processes: 1
    memory: 32GB
    walltime: "02:00"
    log-directory: dask-dbscan-logs

    shared-temp-directory: $HOME  # Holds the key, readable by you alone, until the run ends.
    death-timeout: 60              # A worker that cannot find its scheduler frees the node.
    worker-extra-args: [--dashboard-address, "127.0.0.1:0"]
    local-directory: '"$scratch"'
    job-script-prologue:
      # Spilled data and compiled kernels stay on the node's own disk.
      - scratch=$(mktemp -d) || exit
      - trap 'rm -rf "$scratch"' EXIT
      - export NUMBA_CACHE_DIR="$scratch/kernels"
      - export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1
