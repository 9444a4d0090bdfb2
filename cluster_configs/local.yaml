# Worker processes on this machine, reachable only from this machine.
#   dask-dbscan cluster points.parquet --output out.parquet --cluster cluster_configs/local.yaml
# The keys are dask-ctl's: `kwargs` goes to distributed.LocalCluster.
version: 1
module: distributed
class: LocalCluster
kwargs:
  n_workers: 2
  threads_per_worker: 1  # Dask also holds BLAS to one thread in each worker.
  memory_limit: 4GB      # For each worker.
  host: 127.0.0.1
  dashboard_address: 127.0.0.1:0
  security: true         # A throwaway TLS key: other accounts can reach 127.0.0.1 too.
