"""`python -m harness.cluster up|down`: a cluster that stays between test runs."""

import argparse

from harness.cluster import lifecycle

parser = argparse.ArgumentParser(prog="python -m harness.cluster")
parser.add_argument("action", choices=["up", "down"])
if parser.parse_args().action == "down":
    lifecycle.choose().down()
else:
    with lifecycle.kept():
        pass
