"""`python3 /ocomb/incell NAME [ARGUMENT...]` runs the `main` of one module."""

import os
import sys

folder, package = os.path.split(os.path.dirname(__file__))
sys.path[0] = folder
module = __import__(f"{package}.{sys.argv[1]}", fromlist=["main"])
del sys.path[0]
sys.exit(module.main(*sys.argv[2:]))
