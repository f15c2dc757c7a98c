"""The gates of a module as a circuit: a view of them by wire, and the passes on that."""
