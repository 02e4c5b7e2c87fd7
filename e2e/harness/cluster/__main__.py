"""`python -m harness.cluster up|down`: a cluster that stays between test runs."""

import argparse
import sys

import pytest

from harness.cluster import lifecycle

parser = argparse.ArgumentParser(prog="python -m harness.cluster")
parser.add_argument("action", choices=["up", "down"])
action = parser.parse_args().action
try:
    if action == "down":
        lifecycle.choose().down()
    else:
        with lifecycle.running(keep=True) as cluster:
            print(f"export KUBECONFIG={cluster.kubeconfig} PATH={cluster.programs}:$PATH")
except pytest.skip.Exception as obstacle:
    sys.exit(obstacle.msg)
