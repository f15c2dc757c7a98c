"""Starts real MPI jobs on this machine, with no network but the loopback."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent

LOOPBACK = {
    "HYDRA_IFACE": "lo0" if sys.platform == "darwin" else "lo",
    "FI_TCP_IFACE": "lo0" if sys.platform == "darwin" else "lo",
    "UCX_TLS": "self,sm",
    "OMPI_MCA_btl": "self",
    "OMPI_MCA_pml": "ob1",
}
_ENVIRONMENT = LOOPBACK | {
    # There may be more ranks than cores, so a rank that waits must not spin.
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
    "QJIT_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def launch(ranks, *arguments, python=sys.executable):
    """Runs Python on so many ranks; on None, without a launcher."""
    launcher = shutil.which("mpiexec", path=Path(python).parent) or "mpiexec"
    start = [] if ranks is None else [launcher, "-launcher", "fork", "-n", str(ranks)]
    paths = os.pathsep.join([str(HERE.parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    return subprocess.run(
        [*start, python, *map(str, arguments)],
        env=os.environ | _ENVIRONMENT | {"PYTHONPATH": paths, "MPIEXEC_TIMEOUT": "400"},
        capture_output=True,
        text=True,
        timeout=420,
    )
