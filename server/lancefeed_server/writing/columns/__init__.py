"""`write_columns` and `lancefeed add`: columns that are filled in beside a table's rows."""
