"""Devices that a compiled program calls through Python."""
