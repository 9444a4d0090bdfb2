# Kubernetes through the Dask operator. Needs `pip install dask-kubernetes`, the image from
# the Dockerfile beside this file, and a TLS key in the Secret dask-dbscan-tls (docs/clusters.md).
#   dask-dbscan cluster s3://bucket/points.parquet --output s3://bucket/out.parquet \
#     --cluster cluster_configs/kubernetes.yaml
# Pods talk to each other over TLS. The plain port and the dashboard listen on the scheduler
# pod's loopback, which only an authenticated port-forward reaches.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dask-dbscan
spec:
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      volumes: &volumes
        - {name: scratch, emptyDir: {}}  # Spilled data and compiled kernels: the node's disk.
        - {name: tls, secret: {secretName: dask-dbscan-tls}}
      containers:
        - name: worker
          image: &image registry.example.com/dask-dbscan:latest  # Change this.
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "4", --memory-limit, 15GB,
                 --local-directory, /scratch, --interface, eth0, --dashboard-address, "127.0.0.1:0",
                 --tls-ca-file, /tls/tls.crt, --tls-cert, /tls/tls.crt, --tls-key, /tls/tls.key]
          env:
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://dask-dbscan-scheduler:8788"}
            - {name: NUMBA_CACHE_DIR, value: /scratch/kernels}
            - {name: OMP_NUM_THREADS, value: "1"}
            - {name: OPENBLAS_NUM_THREADS, value: "1"}
          resources:
            requests: {cpu: "4", memory: 16G}
            limits: {memory: 16G}
          volumeMounts: &mounts
            - {name: scratch, mountPath: /scratch}
            - {name: tls, mountPath: /tls, readOnly: true}
          securityContext: &unprivileged
            runAsNonRoot: true
            allowPrivilegeEscalation: false
  scheduler:
    spec:
      automountServiceAccountToken: false
      volumes: *volumes
      containers:
        - name: scheduler
          image: *image
          args: [dask, scheduler, --protocol, "tls,tcp", --interface, "eth0,lo", --port, "8788,8786",
                 --dashboard-address, "127.0.0.1:8787"]
          env:
            - {name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /tls/tls.crt}
            - {name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT, value: /tls/tls.crt}
            - {name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY, value: /tls/tls.key}
          resources:
            requests: {cpu: "1", memory: 4G}
          readinessProbe:
            tcpSocket: {port: 8788}
          volumeMounts: *mounts
          securityContext: *unprivileged
    service:
      type: ClusterIP  # No address outside the Kubernetes cluster.
      selector:
        dask.org/cluster-name: dask-dbscan
        dask.org/component: scheduler
      ports:
        - {name: tls-comm, protocol: TCP, port: 8788, targetPort: 8788}
        - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: 8786}
        - {name: http-dashboard, protocol: TCP, port: 8787, targetPort: 8787}
