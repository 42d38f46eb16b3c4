"""The 48 rotations and reflections of a cube: an order of the axes, and a sign for each."""

from itertools import permutations, product

CUBE_SYMMETRIES = list(product(permutations(range(3)), product((1, -1), repeat=3)))
