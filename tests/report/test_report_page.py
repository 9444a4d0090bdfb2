import shlex
from html.parser import HTMLParser

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError

import dask_dbscan
from dask_dbscan import write_report

pytest.importorskip("matplotlib")

X, LABELS = make_blobs(600, centers=[(0, 0), (9, 0), (0, 9)], cluster_std=0.5, random_state=0)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.images, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.images += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


def test_report_of_dask_fit_is_self_contained(path):
    rows = da.from_array(np.vstack([X, [50, 50]]), (200, 2))
    model = dask_dbscan.DBSCAN(1.25, min_samples=7).fit(rows)
    write_report(path, rows, model.labels_, estimator=model)

    page = Page(path)
    assert "Rows 601 Clusters 3 Noise 1 0.2% Method DBSCAN" in page.text
    assert "eps 1.25" in page.text and "6 other rows within eps" in page.text
    assert f"200 33.3% {X[LABELS == LABELS[0], 0].mean():.2f}" in page.text
    assert [image[:22] for image in page.images] == ["data:image/png;base64,"] * 3
    assert "private" not in page.text
    assert list(path.parent.iterdir()) == [path]


def test_report_of_sparse_rows_equals_dense(path):
    rows = np.maximum(np.hstack([X, -X]), 0)
    model = dask_dbscan.DBSCAN(0.01, metric="cosine").fit(scipy.sparse.csr_matrix(rows))
    write_report(path, rows, model.labels_, estimator=model)
    dense_page = path.read_bytes()
    write_report(path, scipy.sparse.csr_matrix(rows), model.labels_, estimator=model)
    assert path.read_bytes() == dense_page


@pytest.mark.filterwarnings("error")
def test_report_escapes_names_and_quotes_command(path):
    names = ["<script>alert(1)</script>", "緯度 $_^$ {{ 7 * 7 }}"]
    command = ["dask-dbscan", "cluster", "it's $(a) <b>file</b>.csv", "--columns", names[1]]
    write_report(path, pd.DataFrame(X, columns=names), LABELS, title="<u>&amp;", command=command)

    page = Page(path)
    assert not page.tags & {"script", "b", "u"}
    assert {*names, "<u>&amp;"} <= set(page.texts)
    (page_command,) = [text for text in page.texts if text.startswith("dask-dbscan")]
    assert shlex.split(page_command) == command


def test_report_redacts_url_secrets(path):
    urls = ["ftp://ann:hunter2@example.com/a?.csv", "https://example.com/b.csv?token=hunter2"]
    write_report(path, X[:1], [-1], title=urls[0], command=urls)
    assert "hunter2" not in path.read_text(encoding="utf-8")
    assert "example.com/a?.csv" in Page(path).text


@pytest.mark.parametrize(("seed", "expected"), [(None, "ε = 2.5"), (918273, "unlimited")])
def test_federated_report_warns_and_hides_seed(path, seed, expected):
    model = dask_dbscan.FederatedDBSCAN(
        3, privacy_budget=2.5, bounds=(-3, 12), expected_rows=600, noise_seed=seed
    ).fit(da.from_array(X, (300, 2)))
    write_report(path, X, model.labels_, estimator=model)

    text = Page(path).text
    assert "This report is not private. Its pictures, counts and table come from the raw" in text
    assert expected in text
    assert "918273" not in text


@pytest.mark.parametrize("method", ["DBSCAN", "KDDBSCAN"])
def test_report_of_search_includes_path(path, method):
    pytest.importorskip("torch")
    clusterer = getattr(dask_dbscan, method)()
    search = dask_dbscan.DRLSearch(clusterer, max_rounds=6, random_state=0).fit(X)
    write_report(path, X, search.labels_, estimator=search)

    page = Page(path)
    assert f"Method {method}" in page.text and f"tried {search.n_rounds_} clusterings" in page.text
    assert len(page.images) == 4
    scores = dask_dbscan.plot_search_path(search).axes[1].lines[0].get_ydata()
    np.testing.assert_array_equal(scores, search.history_["score"])


def test_invalid_input_keeps_existing_report(path):
    path.write_text("old")
    with pytest.raises(ValueError, match="one value per row"):
        write_report(path, X, LABELS[1:])
    with pytest.raises(NotFittedError):
        write_report(path, X, LABELS, estimator=dask_dbscan.DBSCAN())
    with pytest.raises(ValueError, match="existing directory"):
        write_report(path / "inside.html", X, LABELS)
    assert [(file, file.read_text()) for file in path.parent.iterdir()] == [(path, "old")]


@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray])
def test_report_finds_longitude_by_name(path, convert):
    frame = pd.DataFrame({"lon": 170 + X[:, 0] / 100, "lat": 60 + X[:, 1] / 100})
    model = dask_dbscan.DBSCAN(1000, metric="great_circle").fit(frame)
    write_report(path, convert(frame), model.labels_, estimator=model)
    assert f"{frame['lon'][model.labels_ == 0].mean():.4f}" in Page(path).text
    assert "<figcaption>lon<" in path.read_text(encoding="utf-8")


@pytest.mark.parametrize("convert", [np.asarray, lambda rows: da.from_array(rows, (2, 2))])
def test_report_accepts_integers_above_float_precision(path, convert):
    rows = convert(np.array([[1, 0], [2, 0], [3, 0], [900, 0]]) + np.array([2**60, 0]))
    model = dask_dbscan.DBSCAN(1, min_samples=2).fit(rows)
    write_report(path, rows, model.labels_, estimator=model)
    assert f"{2**60 + 2} {2**60 + 1} to {2**60 + 3}" in Page(path).text
