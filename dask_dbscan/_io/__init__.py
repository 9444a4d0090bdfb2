"""Reads input files and writes labeled files, one fragment at a time.

files = find_input_files(["fixes/*.csv"])
destination = validate_output("labeled.parquet", files, overwrite=False)
table = read_table(files, ReadOptions(), scratch_directory, execution)
points = read_points(table, ["x", "y"], execution)
write_labels(destination, points, estimator.fit_predict(points.X))
"""
