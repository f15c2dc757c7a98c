"""Finds out which circuits a compiled program runs, for drawings, counts and export."""
