"""Runs code in a Python process of its own."""

import os
import subprocess
import sys
from pathlib import Path


def python(code, **environment):
    """The words that it prints."""
    command, root = [sys.executable, "-c", code], Path(__file__).parents[1]
    variables = os.environ | {name: str(x) for name, x in environment.items()}
    return subprocess.check_output(command, env=variables, cwd=root, text=True, timeout=240).split()
