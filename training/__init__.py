"""Generated data, and the script that trains the search's shipped policy on it."""
