"""From a query's clauses to the rows and columns that they choose."""
