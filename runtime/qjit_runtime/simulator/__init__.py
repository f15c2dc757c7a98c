"""The state-vector simulator. `docs/runtime.md` describes how its parts fit together."""
