"""How the novelty score was chosen, and how well it flags unknown particles."""
