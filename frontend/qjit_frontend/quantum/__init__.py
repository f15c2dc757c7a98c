"""The quantum language: QNodes, operators and measurements."""
