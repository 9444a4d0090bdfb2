"""Atomic writes, signal handling and the rule for latitude and longitude columns."""

import signal

import pytest

from dask_dbscan._spatial.coordinates import find_latitude_longitude
from dask_dbscan._utils.atomic_writes import write_atomically
from dask_dbscan._utils.signals import Terminated, raise_on_termination


def test_write_atomically_keeps_target_after_error(tmp_path):
    (target := tmp_path / "model.json").write_text("old")
    with pytest.raises(OSError, match="disk full"), write_atomically(target) as path:
        path.write_text("partial")
        raise OSError("disk full")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model.json", "old")]


def test_write_atomically_replaces_directory_and_keeps_mode(tmp_path):
    (target := tmp_path / "store").mkdir(0o700)
    (target / "old").touch()
    mode = target.stat().st_mode
    with write_atomically(target) as path:
        path.mkdir()
        (path / "new").touch()
    assert sorted(tmp_path.rglob("*")) == [target, target / "new"]
    assert target.stat().st_mode == mode


def test_raise_on_termination_works_without_sighup(monkeypatch):
    monkeypatch.delattr(signal, "SIGHUP", raising=False)
    with pytest.raises(Terminated, match="143"), raise_on_termination():
        signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


@pytest.mark.parametrize(
    "names, expected",
    [
        ("lat lon", (0, 1)),
        ("decimalLongitude decimalLatitude", (1, 0)),
        ("X Y", (1, 0)),
        ("POINT_X POINT_Y", (1, 0)),
        ("ra dec", (1, 0)),
        ("RAJ2000 DEJ2000", (1, 0)),
        ("RAdeg DEdeg", (1, 0)),
        ("RA_ICRS DE_ICRS", (1, 0)),
        ("GLON GLAT", (1, 0)),
        ("x y id Lat Lng", (3, 4)),
        ("longitud latitude", (1, 0)),
        ("longitud latitud", None),
        ("pickup_lat dropoff_lat", None),
        ("x0 x1", None),
        ("x0 y0 x1 y1", None),
    ],
)
def test_find_latitude_longitude_follows_names(names, expected):
    assert find_latitude_longitude(names.split()) == expected
