"""From a dataset's name to its rows in Lance."""
