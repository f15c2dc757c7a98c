"""Traces a quantum function: its queue, its scopes and its mid-circuit measurements."""
