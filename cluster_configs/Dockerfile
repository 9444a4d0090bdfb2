# The image for kubernetes.yaml and aws.yaml. Build it from the root of the checkout that you
# run the command from, with the same Python version (the formats and las extras need 3.14):
#   docker build -f cluster_configs/Dockerfile -t registry.example.com/dask-dbscan:latest .
ARG PYTHON=3.14
FROM python:${PYTHON}-slim

# DRLSearch runs its policy in the client process, so workers do not need torch.
COPY pyproject.toml README.md /source/
COPY dask_dbscan /source/dask_dbscan
RUN pip install --no-cache-dir "/source[formats,geo,las,s3]" && useradd --create-home --uid 1000 dask

USER 1000
WORKDIR /home/dask
ENV NUMBA_CACHE_DIR=/tmp/kernels OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1
