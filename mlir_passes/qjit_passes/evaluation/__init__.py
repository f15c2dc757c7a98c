"""Follows a program for given arguments without running its circuits, to count or export them."""
