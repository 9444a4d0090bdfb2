"""Groups and times: their validation, and their encoding as key columns after the features."""
