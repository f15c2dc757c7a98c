"""Runs Python on abstract values: the state of a capture, source lines and specialisation."""
