"""Rewrites gates in a set of other gates: `rules` says how they can be, and `search` chooses."""
