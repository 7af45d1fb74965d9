"""`link` with `out`: the same steps on the workers, which never hold all the columns' text."""
