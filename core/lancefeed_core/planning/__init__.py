"""What is read together, and by whom. Nothing here changes which rows a step holds."""
