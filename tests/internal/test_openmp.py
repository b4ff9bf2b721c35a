import os
import re
import subprocess
import sys

import pytest


def spins(**chosen):
    """As the OpenMP library that torch loads reports them."""
    inherited = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    command = [sys.executable, "-c", "import stable_worldmodel, torch"]
    done = subprocess.run(command, env=inherited | chosen | {"OMP_DISPLAY_ENV": "verbose"}, capture_output=True)
    return int(re.search(rb"GOMP_SPINCOUNT = '(\d+)'", done.stderr)[1])


@pytest.mark.skipif(sys.platform != "linux", reason="torch has another OpenMP library elsewhere")
def test_torchs_threads_spin_briefly_unless_the_user_has_chosen():
    assert spins() <= 1000
    assert spins(OMP_WAIT_POLICY="active") > 10**6
