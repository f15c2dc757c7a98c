"""The loops over amplitudes. They know nothing of threads, chunks, jets or the log."""
