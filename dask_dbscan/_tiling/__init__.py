"""The partitioned algorithms: rows move to tiles, and tasks work on tiles and tile pairs."""
