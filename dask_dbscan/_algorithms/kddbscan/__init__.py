"""kDDBSCAN."""
