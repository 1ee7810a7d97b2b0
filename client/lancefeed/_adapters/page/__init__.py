"""`show`: a batch as one page of HTML."""
