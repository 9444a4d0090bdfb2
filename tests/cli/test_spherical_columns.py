"""The order of latitude and longitude, and the warning about eps in degrees."""

from pathlib import Path

import numpy as np
import pytest

SPHERICAL = "-o labels.npy --metric great_circle --eps 500 --min-samples 2"
# (longitude, latitude). Rows 0 and 1 are 334 m apart, or 657 m with the columns swapped.
POSITIONS = np.array([[10.0, 60.0], [10.006, 60.0], [11.0, 61.0], [11.0, 61.0055]])
EXPECTED_LABELS = [0, 0, -1, -1]


def write_csv(header, rows=POSITIONS):
    np.savetxt("in.csv", rows, "%.4f", ",", header=header, comments="")


@pytest.mark.parametrize("names", ["X,Y", "ra,dec", "RAJ2000,DEJ2000", "pickup_lng,pickup_lat"])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("options", ["", "--columns 1,2"])
def test_known_names_determine_the_order(run_command, names, step, options):
    write_csv(",".join(names.split(",")[::step]), POSITIONS[:, ::step])
    result = run_command(f"cluster in.csv {SPHERICAL} {options}")
    assert result["columns"] == names.split(",")[::-1]
    assert np.load("labels.npy").tolist() == EXPECTED_LABELS


@pytest.mark.parametrize("header", ["longitud,latitud", "a,b", "x0,x1", "id,lat", "", None])
def test_unknown_names_need_explicit_columns(run_command, header):
    np.save("in.npy", POSITIONS)
    write_csv(header or "")
    command = f"cluster {'in.npy' if header is None else 'in.csv'} {SPHERICAL}"
    result = run_command(command)
    assert result["exit_code"] == 3 and "--columns LATITUDE,LONGITUDE" in result["error"]
    assert not Path("labels.npy").exists()
    run_command(f"{command} --columns 2,1")
    assert np.load("labels.npy").tolist() == EXPECTED_LABELS


@pytest.mark.parametrize(
    ("header", "scale", "options", "is_warned"),
    [
        ("lon,lat", 1, "--eps 500", True),
        ("lon,lat", 1, "--eps 2 --metric manhattan", True),  # more than the extent of the rows
        ("X,Y", 1, "--eps 50", True),
        ("lon,lat", 1, "--eps 0.5", False),
        ("X,Y", 1, "--eps 2", False),
        ("X,Y", 1000, "--eps 5000", False),  # projected coordinates
        ("a,b", 1, "--eps 500", False),
    ],
)
def test_eps_in_metres_on_degrees_is_warned_about(run_command, header, scale, options, is_warned):
    write_csv(header, POSITIONS * scale)
    result = run_command(f"cluster in.csv -o out.csv --quiet {options}")
    assert result["exit_code"] == 0 and len(result["warnings"]) == is_warned
    assert ("--metric great_circle" in result["stderr"]) == is_warned
