"""What compiled programs run on: loader, allocator, tape, threads and simulator."""

import os
import sysconfig

if not hasattr(os, "fork"):
    raise ImportError("qjit does not run on Windows itself; install it under WSL.")
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    raise ImportError("qjit needs a build of Python with the GIL, and this one is free-threaded.")
