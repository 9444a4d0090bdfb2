"""Summaries, plots and the HTML report of a clustering, in memory or on Dask."""

from dask_dbscan._report.page import write_report as write_report
from dask_dbscan._report.plots import plot_cluster_sizes as plot_cluster_sizes
from dask_dbscan._report.plots import plot_clusters as plot_clusters
from dask_dbscan._report.plots import plot_k_distances as plot_k_distances
from dask_dbscan._report.plots import plot_search_path as plot_search_path
from dask_dbscan._report.summary import cluster_summary as cluster_summary
