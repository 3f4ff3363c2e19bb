import os
import subprocess
import sys


def test_torchs_threads_are_told_to_sleep_before_it_is_imported():
    code = "import os, sys, hairpin.cli, hairpin.training"
    code += "; print(os.environ['OMP_WAIT_POLICY'], 'torch' in sys.modules)"
    env = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env).split() == [
        b"PASSIVE",
        b"False",
    ]
