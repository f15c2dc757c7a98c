"""Every test runs with the memory checker on."""

import os

os.environ["QJIT_CHECK_MEMORY"] = "1"
