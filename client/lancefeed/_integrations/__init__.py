"""What lancefeed does so that it agrees with the trainers, and with a job's other hosts."""
