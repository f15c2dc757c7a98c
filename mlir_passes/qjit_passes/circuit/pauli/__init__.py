"""Pauli-based computation, after Litinski, arXiv:1808.02892.

A circuit is then made of Pauli product rotations (PPRs) and measurements (PPMs). The literature
names a rotation exp(-i theta P) by theta, so a "pi/8 rotation" is a `PauliRot` by pi/4, like T.
"""
