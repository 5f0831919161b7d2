"""Each public surface, listed as the facts that `compat.facts` compares."""
