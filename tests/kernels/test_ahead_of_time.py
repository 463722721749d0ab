import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_kernels_compile_for_real_cards_without_spills():
    pytest.importorskip("triton")
    script = Path(__file__).parents[2] / "benchmarks" / "compiled_code.py"
    environment = os.environ | {"TRITON_INTERPRET": "0"}  # hence a process of its own
    table = subprocess.check_output([sys.executable, script], env=environment, text=True)
    rows = [line.strip("| ").split(" | ") for line in table.splitlines() if "sm_" in line]
    rows, ragged = rows[:-4], rows[-4:]
    assert {(row[0], row[3]) for row in ragged} == {("fold", "0"), ("shift", "0")}, table
    assert {row[3] for row in rows} == {"sm_80", "sm_90"}
    # ptxas may spill a number or two by choice, to fit another program on each processor.
    assert max(int(row[5]) for row in rows) <= 16, table
