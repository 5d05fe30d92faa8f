"""No test needs a GPU: NVML and nvidia-smi are stood in for."""

import os
import subprocess
import sys
from collections import namedtuple
from importlib import resources
from types import SimpleNamespace

import psutil
import pynvml
import pytest

from tests.sweeps.support import only_ssh, wait_for
from tracker.sweeps import monitors


def test_cpu_memory_and_disks_are_sampled(lab, ask):
    result = lab.sweep(command="sleep 1.2", monitors=["cpu", "disk", "gpu"])
    assert result.exit_code == 0
    values = dict(ask("select device || ' ' || name, max(value) from device_samples group by 1"))
    assert 0 <= values["cpu iowait_fraction"] <= values["cpu busy_fraction"] <= 1
    assert 2**20 < values["memory memory_bytes"] < psutil.virtual_memory().total
    disks = {f"{disk} {name}" for disk, name in monitors._disk_bytes()}
    assert disks <= values.keys()
    assert ("gpu0 memory_bytes" in values) != ("no GPU was found" in result.stderr)
    assert ask(
        "select distinct host = hosts[1], abs(epoch(sampled_at) - epoch(started_at)) < 600 "
        "from device_samples join runs using (run_id)"
    ) == [(True, True)]


@only_ssh
def test_a_tracers_local_times_are_in_its_hosts_zone(lab, ask):
    (lab.work / "gpus.csv").write_text(
        "timestamp, index, utilization.gpu [%]\n2026/01/02 05:30:00.000, 0, 50 %\n"
    )
    # With `after`, the run is put together a second time.
    lab.sweep(command="cp gpus.csv {output}", after="echo done")
    assert ask("select sampled_at = '2026-01-02 00:00:00Z' from device_samples") == [(True,)]


def test_gpus_through_nvml(monkeypatch):
    def unsupported(gpu, version=None):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: 2)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: index)
    monkeypatch.setattr(
        pynvml, "nvmlDeviceGetUtilizationRates", lambda g: SimpleNamespace(gpu=50 * g)
    )
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", unsupported)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetPowerUsage", lambda gpu: 250_500)
    assert list(monitors.gpu_sampler()()) == [
        ("gpu0", "busy_fraction", 0),
        ("gpu0", "power_w", 250.5),
        ("gpu1", "busy_fraction", 0.5),
        ("gpu1", "power_w", 250.5),
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="remote monitors read /proc")
def test_gpus_through_nvidia_smi(tmp_path):
    (tmp_path / "logs").mkdir()
    fake = tmp_path / "nvidia-smi"
    fake.write_text("#!/bin/sh\necho '0, 87, 40960, 251.30'; echo '1, [N/A], 2, [Not Supported]'")
    fake.chmod(0o755)
    script = str(resources.files("tracker.sweeps") / "monitors.sh")
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with subprocess.Popen(["sh", script, "node1", "gpu"], cwd=tmp_path, env=env) as monitor:
        wait_for(tmp_path / "logs/monitors.csv")
        monitor.terminate()
    rows = [line.split(",") for line in wait_for(tmp_path / "logs/monitors.csv").splitlines()[1:]]
    assert {(host, gpu, name, float(value)) for _, host, gpu, name, value in rows} == {
        ("node1", "gpu0", "busy_fraction", 0.87),
        ("node1", "gpu0", "memory_bytes", 40 * 2**30),
        ("node1", "gpu0", "power_w", 251.3),
        ("node1", "gpu1", "memory_bytes", 2 * 2**20),
    }


@pytest.mark.parametrize(("has_version_2", "used"), [(True, 100), (False, 700)])
def test_gpu_memory_leaves_out_what_the_driver_reserves(monkeypatch, has_version_2, used):
    def memory(gpu, version=None):
        if version and not has_version_2:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
        return SimpleNamespace(used=100 if version == pynvml.nvmlMemory_v2 else 700)

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: 1)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: index)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", memory)
    assert ("gpu0", "memory_bytes", used) in monitors.gpu_sampler()()


def test_waiting_for_io_is_busy_as_it_is_for_mpstat(monkeypatch):
    times = namedtuple("times", "user idle iowait guest")
    readings = iter([times(10, 10, 10, 5), times(12, 15, 13, 6)])
    monkeypatch.setattr(psutil, "cpu_times", lambda: next(readings))
    assert list(monitors.cpu_sampler()()) == [
        ("cpu", "busy_fraction", 0.5),
        ("cpu", "iowait_fraction", 0.3),
    ]
