"""An in-place upgrade runs the new code despite stale files in Numba's cache.

It builds two wheels and compiles twice, so it runs only by name: ``pytest tests/upgrade.py``.
"""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent
RELEASE = "6475591"
SCRIPT = """
import numpy as np, uproctest as up
x, y = np.random.default_rng(0).random((2, 300))
print(up.test_monotonicity(x, y, rng=0).statistic, up.test_convexity(x, y, rng=0).statistic)
print(up.u_statistic(y, "gini", rng=0).estimate)
"""


def test_in_place_upgrade_ignores_stale_numba_cache(tmp_path):
    environment = os.environ | {"PYTHONPATH": "", "NUMBA_CACHE_DIR": ""}

    def run_command(*command, **overrides):
        return subprocess.check_output(
            command, cwd=tmp_path, env=environment | overrides, text=True
        )

    run_command("git", "clone", "--quiet", "--no-checkout", ROOT, "release")
    run_command("git", "-C", "release", "checkout", "--quiet", RELEASE)
    venv.create(tmp_path / "venv")
    install_paths = sysconfig.get_paths("venv", {"base": tmp_path / "venv"})
    python, site_packages = Path(install_paths["scripts"], "python"), Path(install_paths["purelib"])
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    install_command = (
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "-q",
        "--no-deps",
    )

    run_command(*install_command, tmp_path / "release")
    run_command(python, "-c", SCRIPT)
    stale_index_files = set(site_packages.rglob("*.nbi"))
    run_command(*install_command, "--force-reinstall", ROOT)
    assert any(path.exists() for path in stale_index_files)
    expected = run_command(sys.executable, "-c", SCRIPT, PYTHONPATH=str(ROOT / "src"))
    assert run_command(python, "-c", SCRIPT) == expected  # compiles
    assert run_command(python, "-c", SCRIPT) == expected  # loads from the cache
