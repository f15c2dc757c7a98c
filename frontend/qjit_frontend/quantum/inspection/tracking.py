"""The file that `null.qubit` writes after each run, if it has `track_resources=True`."""

import json
import time
from pathlib import Path
from typing import Any

from qjit_frontend.quantum.inspection.circuit_log import Log, Run


class Tracker(Log):
    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__("depth" if options.get("compute_depth") else "counts")
        self._path = options.get("resources_filename")

    def note(self, run: Run) -> None:
        found = run.resources
        wires = max(found.num_allocs, len(run.device.wires or ()))
        tally = {"num_wires": wires, "total_allocations": wires, **found.to_dict()}
        path = self._path or f"__pennylane_resources_data_{time.time_ns()}.json"
        Path(path).write_text(json.dumps(tally, indent=2) + "\n", "utf-8")


def tracker_of(device: Any) -> Tracker | None:
    options = getattr(device, "device_kwargs", {})
    return (
        Tracker(options) if device.name == "null.qubit" and options.get("track_resources") else None
    )
