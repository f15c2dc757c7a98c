"""Runs a PennyLane tape on a back end as data, with nothing compiled. `qjit.qubit` does so."""
