"""Prints a CSV file of made-up houses, for the README's first program."""

import random

random.seed(0)
print("city,rooms,price")
for _ in range(20_000):
    rooms = random.randint(1, 6)
    print(f"{random.choice(['Lyon', 'Oslo'])},{rooms},{random.gauss(50 + 80 * rooms, 10):.1f}")
