"""Results are identical under threads, forks, Dask workers and read-only installs."""

import dataclasses
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import joblib
import naive
import numpy as np
import pytest

import uproctest as up
from uproctest._utils import parallel
from uproctest._utils.memoization import memoize_on_array
from uproctest.tuples import user


def compute_draws_and_zvalues(name, n_jobs=None):
    rng = np.random.default_rng(0)
    x, y, z = rng.random((3, 30_000))

    def evaluate_range_kernel(xs, ys):
        return (xs.max() - xs.min()) * (ys.mean() - 0.5)

    options = {"rng": 1, "n_jobs": n_jobs}
    if name == "user":
        result = up.local_u_test(evaluate_range_kernel, x[:130], y[:130], order=4, **options)
    elif name == "applied":
        result = up.test_convexity(x, y, controls=z, cluster=np.arange(len(x)) % 900, **options)
    else:
        result = up.test_monotonicity(x, y, **options)
    return np.append(result.null_distribution, result.cells.zvalue)


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        yield client


def count_executed_tasks(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize("name", ["sign", "applied", "user"])
def test_results_are_identical_for_threads_and_dask(name, client):
    expected = compute_draws_and_zvalues(name, 1)
    np.testing.assert_array_equal(compute_draws_and_zvalues(name, 2), expected)
    before = count_executed_tasks(client)
    with joblib.parallel_config(backend="dask"):
        np.testing.assert_array_equal(
            compute_draws_and_zvalues(name, None if name == "user" else -1), expected
        )
    assert count_executed_tasks(client) > before


def test_tests_run_as_dask_tasks(client, dip):
    jobs = [joblib.delayed(up.test_monotonicity)(*dip, rng=seed) for seed in range(4)]
    with joblib.parallel_config(backend="dask"):
        results = joblib.Parallel()(jobs)
    for seed, result in enumerate(results):
        assert result.critical_value == up.test_monotonicity(*dip, rng=seed).critical_value


def test_concurrent_calls_are_thread_safe():
    with ThreadPoolExecutor(2) as pool:
        for actual in pool.map(compute_draws_and_zvalues, ["sign"] * 4):
            np.testing.assert_array_equal(actual, compute_draws_and_zvalues("sign", 1))


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_after_call_is_safe():
    expected = compute_draws_and_zvalues("sign", 2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(
            pool.apply_async(compute_draws_and_zvalues, ("sign", 2)).get(60), expected
        )


def test_runs_without_writable_cache_directory(tmp_path):
    """A regular file occupies each cache directory's path, which blocks writes even for root."""
    package = tmp_path / "uproctest"
    shutil.copytree(up.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    for directory in (package, *package.rglob("*/")):
        if directory.is_dir():
            (directory / "__pycache__").touch()
    (tmp_path / "home").touch()
    cache_variables = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home"))
    environment = (
        os.environ | cache_variables | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    )
    script = "import uproctest as up; "
    script += "print(up.__file__, up.test_monotonicity(range(40), range(40, 0, -1)).reject)"
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == [str(package / "__init__.py"), "True"]
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a terminal and signals")
def test_long_run_shows_progress_and_exits_on_sigint():
    import pty
    import termios

    script = (
        "import naive, numpy as np, uproctest as up\n"
        "x, y = np.random.default_rng(0).random((2, 100_000))\n"
        "options = {'order': 3, 'bandwidths': 0.002, 'max_tuples': 10**12}\n"
        "up.local_u_test(naive.evaluate_convex_sign, x, y, **options)"
    )
    master_fd, slave_fd = pty.openpty()
    termios.tcsetwinsize(slave_fd, (24, 80))
    with subprocess.Popen(
        [sys.executable, "-c", script], stderr=slave_fd, cwd=os.path.dirname(naive.__file__)
    ) as process:
        os.close(slave_fd)
        try:
            output = b""
            while b"windows" not in output:
                output += os.read(master_fd, 1000)
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()
            os.close(master_fd)


def test_import_is_lazy_and_pytest_skips_public_functions():
    script = "import sys, uproctest as up; up.test_monotonicity(range(9), [*range(9)]); "
    script += "print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    lazy_modules = {"formulaic", "joblib", "matplotlib", "narwhals", "scipy.stats", "statsmodels"}
    assert not lazy_modules & set(loaded)
    assert not any(getattr(up, n).__test__ for n in up.__all__ if n.startswith("test_"))


def run_script(script, **environment):
    command = [sys.executable, "-W", "error", "-c", script]
    completed = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True
    )
    assert completed.returncode == 0, completed.stderr
    return completed


def test_cache_is_invalidated_by_any_source_edit_and_tolerates_corruption(tmp_path):
    package = tmp_path / "uproctest"
    (package / "_utils").mkdir(parents=True)
    shutil.copy(os.path.join(up.__path__[0], "_utils", "compilation.py"), package / "_utils")
    import_line = "from uproctest._utils.compilation import compile_function\n"
    (package / "__init__.py").write_text(
        import_line + "from uproctest.inner import g\n@compile_function\ndef f(): return g()"
    )
    script = "import uproctest as up; print(up.f(), len(up.f.stats.cache_hits))"

    def run_and_split(script=script):
        return run_script(script, PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR="").stdout.split()

    (package / "inner.py").write_text(import_line + "@compile_function\ndef g(): return 1")
    assert run_and_split() == ["1", "0"]
    (package / "inner.py").write_text(import_line + "@compile_function\ndef g(): return 22")
    assert run_and_split() == ["22", "0"]
    assert run_and_split() == ["22", "1"]
    assert len(list(package.rglob("*.nbi"))) == 2
    for path in package.rglob("*.nb?"):
        path.write_bytes(b"damaged")
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); "
    assert run_and_split(full_disk * (sys.platform != "win32") + script) == ["22", "0"]


def test_respects_joblib_configuration():
    def collect_thread_ids(n_jobs=None, seconds=1):
        options = {"estimated_seconds": seconds, "n_jobs": n_jobs, "label": ""}
        return set(parallel.run_tasks(threading.get_ident, [()] * 4, **options))

    with joblib.parallel_config(n_jobs=1):
        assert collect_thread_ids() == collect_thread_ids(seconds=0.01) == {threading.get_ident()}
        assert threading.get_ident() not in collect_thread_ids(n_jobs=2)
    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        np.testing.assert_array_equal(
            compute_draws_and_zvalues("sign", 2), compute_draws_and_zvalues("sign", 1)
        )


def test_notebook_shows_progress_without_fixing_start_method():
    script = (
        "import multiprocessing, sys, time, types\n"
        "from uproctest._utils import parallel\n"
        "sys.modules['ipykernel'] = types.ModuleType('ipykernel')\n"
        "parallel.PROGRESS_DELAY_SECONDS = 0\n"
        "parallel.run_tasks(time.sleep, [(0.01,)] * 4, estimated_seconds=9, "
        "n_jobs=None, label='windows')\n"
        "multiprocessing.set_start_method('spawn')"
    )
    assert "windows:" in run_script(script).stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_sigint_stops_workers_of_slow_kernel():
    script = (
        "import os, signal, threading, time, numpy as np, uproctest as up\n"
        "def phi(xs, ys):\n"
        "    total = 0.0\n"
        "    for k in range(5_000):\n"
        "        total += np.sin(k * (ys[0] + ys[1]))\n"
        "    return total\n"
        "x, y = np.random.default_rng(0).random((2, 800))\n"
        "def interrupt():\n"
        "    while not any(t.name.startswith('uproctest') for t in threading.enumerate()):\n"
        "        time.sleep(0.01)\n"
        "    time.sleep(0.3)\n"
        "    sent.append(time.time())\n"
        "    os.kill(os.getpid(), signal.SIGINT)\n"
        "sent = []\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "threading.Thread(target=interrupt, daemon=True).start()\n"
        "try:\n"
        "    up.local_u_test(phi, x, y, order=2, n_jobs=2)\n"
        "except KeyboardInterrupt:\n"
        "    print(time.time() - sent[0], str(threading.enumerate()).count('uproctest'))"
    )
    elapsed_seconds, thread_count = run_script(script).stdout.split()
    assert (float(elapsed_seconds) < 3, thread_count) == (True, "0")


def test_results_do_not_depend_on_measured_kernel_time(dip, monkeypatch):
    def run_test(seconds):
        def time_kernel(kernel, block, table):
            timed_kernel = dataclasses.replace(kernel, seconds_per_tuple=seconds)
            return timed_kernel, kernel.evaluate_block(block, table)[0]

        monkeypatch.setattr(user, "_time_kernel", time_kernel)
        result = up.local_u_test(naive.evaluate_monotone_sign, *dip, order=2, rng=0)
        return np.append(result.null_distribution, result.cells.zvalue)

    np.testing.assert_array_equal(run_test(1e-9), run_test(1e-5))
    with pytest.raises(ValueError, match="s of one core"):
        run_test(1.0)


def test_results_match_with_jit_disabled(capsys):
    script = (
        "import numpy as np, uproctest as up\n"
        "x, y, z = np.random.default_rng(0).random((3, 40))\n"
        "options = {'rng': 0, 'n_resamples': 19}\n"
        "phi = lambda xs, ys: abs(xs[0] - xs[1]) * float(ys[0] + ys[1] > 1) - 0.1\n"
        "for result in (\n"
        "    up.test_monotonicity(x.round(1), y, **options),\n"
        "    up.test_convexity(x, y, controls=z, cluster=np.arange(40) // 2, **options),\n"
        "    up.test_convexity(x, y, method='sign', **options),\n"
        "    up.test_stochastic_monotonicity(x, y, weights=z, **options),\n"
        "    up.local_u_test(phi, x, y, order=2, max_tuples=100, **options),\n"
        "):\n"
        "    print(result.cells.zvalue.sum(), result.null_distribution.sum())\n"
        "print(up.u_statistic(y, 'gini', side=up.side.mean(0.5), rng=0).estimate)"
    )
    interpreted = run_script(script, NUMBA_DISABLE_JIT="1").stdout.split()
    exec(script, {})
    compiled = capsys.readouterr().out.split()
    np.testing.assert_allclose(np.array(interpreted, float), np.array(compiled, float), rtol=1e-4)


def test_memoized_result_is_computed_once_and_released_with_array():
    array, other = np.zeros((2, 3))
    result = memoize_on_array(array, "key", lambda: np.ones(1))
    assert memoize_on_array(array, "key", lambda: None) is result
    assert memoize_on_array(array, "other key", lambda: 1) == 1
    assert memoize_on_array(other, "key", lambda: 2) == 2
    reference = weakref.ref(result)
    del array, result
    assert reference() is None
