# AWS EC2 through dask-cloudprovider (`pip install "dask-cloudprovider[aws]"`).
# The machines get no public address, so run the command from inside the VPC or over a VPN:
#   dask-dbscan cluster s3://bucket/points.parquet --output s3://bucket/out.parquet \
#     --cluster cluster_configs/aws.yaml
# The keys are dask-ctl's: `kwargs` goes to EC2Cluster.
version: 1
module: dask_cloudprovider.aws
class: EC2Cluster
kwargs:
  # Change these for your account.
  region: eu-west-1
  vpc: vpc-CHANGE-ME
  subnet_id: subnet-CHANGE-ME      # Private, with a NAT gateway for pulling the image.
  security_groups: [sg-CHANGE-ME]  # Admit only its own members and your machine. Never leave
                                   # this out: the default group is open to the internet.
  iam_instance_profile: {Name: CHANGE-ME}  # Grants the bucket, so that no keys are copied.
  docker_image: registry.example.com/dask-dbscan:latest  # From the Dockerfile beside this file.

  n_workers: 4
  instance_type: m6i.2xlarge
  filesystem_size: 200  # GB of each machine's own disk, for spilled data and compiled kernels.
  use_private_ip: true
  security: true        # TLS, with a key made for the run.
  auto_shutdown: true   # A machine whose Dask process ends is terminated.
  scheduler_options: {dashboard_address: "127.0.0.1:8787", idle_timeout: 30min}
  worker_options: {dashboard_address: "127.0.0.1:0", death_timeout: 300}
  env_vars: {NUMBA_CACHE_DIR: /tmp/kernels, OMP_NUM_THREADS: "1", OPENBLAS_NUM_THREADS: "1"}
