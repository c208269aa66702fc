"""The doctor's verdicts on made-up installations, good and broken."""

import json
import os

import pytest
from installations import SYSTEM, WHEELS, Installation

CASES = []


@pytest.fixture
def machine(tmp_path, build_folder):
    return Installation(tmp_path.resolve(), build_folder)


@pytest.fixture
def doctor(tenon, machine):
    return lambda *flags: tenon("doctor", *flags, env=dict.fromkeys(os.environ) | machine.variables, check=False)


def finds(*expected, says=""):
    """Marks a function as one that sets a machine up. A finding is its severity and its id."""
    return lambda set_up: CASES.append(pytest.param(set_up, expected, says, id=set_up.__name__))


@finds("warning no_gpu")
def nothing_of_nvidias(machine):
    pass


@finds("warning no_gpu", "warning no_nvrtc", says="pip install --upgrade nvidia-cuda-nvrtc-cu12")
def not_even_nvrtc(machine):
    machine.set(TENON_NVRTC="/no/libnvrtc.so")


@finds("error no_driver", says="Install NVIDIA's driver")
def card_without_driver(machine):
    machine.card()


def jetson(machine):
    machine.file("etc/nv_tegra_release", "# R36 (release), REVISION: 4.3\n")
    machine.file("dev/nvmap")


@finds("error driver_library_missing", says="nvidia-l4t-cuda")
def jetson_without_cuda(machine):
    jetson(machine)


@finds("error driver_not_on_path", says="l4t-gpu-libs/openrm' to LD_LIBRARY_PATH")
def jetson_whose_loader_lacks_the_driver(machine):
    jetson(machine)
    machine.libcuda("1.1", folder="opt/nvidia/l4t-gpu-libs/openrm", searched=False)


@finds("error driver_too_old", says="JetPack 6")
def jetpack_5(machine):
    jetson(machine)
    machine.libcuda("1.1", 11040, folder="usr/lib/aarch64-linux-gnu/tegra")


@finds("error nouveau")
def card_with_nouveau(machine):
    machine.card()
    machine.file("sys/module/nouveau/refcnt")


@finds("error container_without_gpu", says="--gpus all")
def container_without_the_gpu(machine):
    machine.file(".dockerenv")
    machine.module(device=False)


@finds("error driver_library_missing", says="NVIDIA_DRIVER_CAPABILITIES")
def container_without_compute(machine):
    machine.file(".dockerenv")
    machine.module()


@finds("error driver_not_on_path", says="usr/local/nvidia/lib64' to LD_LIBRARY_PATH")
def driver_that_the_loader_misses(machine):
    machine.module()
    machine.libcuda(folder="usr/local/nvidia/lib64", searched=False)


@finds("error stub_driver", says="lib64/stubs' out of LD_LIBRARY_PATH")
def stub_before_the_driver(machine):
    machine.driver()
    machine.libcuda("0", folder="usr/local/cuda/lib64/stubs")
    machine.fail_to_start(34)


@finds("error driver_mismatch", says="(580.95.05 and 575.57.08)")
def upgrade_without_a_reboot(machine):
    machine.module("575.57.08")
    machine.libcuda("580.95.05")
    machine.fail_to_start(803)


@finds("error compat_library", says="cuda-compat")
def forward_compatibility_on_a_geforce(machine):
    machine.module("550.54.14")
    machine.libcuda(folder="usr/local/cuda/compat")
    machine.fail_to_start(804)


@finds("error module_not_loaded", says="Secure Boot")
def module_that_did_not_load(machine):
    machine.card()
    machine.libcuda()
    machine.fail_to_start(100)


@finds("error driver_failed", says="fabricmanager")
def nvswitch_without_its_manager(machine):
    machine.driver()
    machine.fail_to_start(802)


@finds("error gpus_hidden", says="CUDA_VISIBLE_DEVICES is ''")
def every_gpu_hidden(machine):
    machine.driver()
    machine.set(CUDA_VISIBLE_DEVICES="", TENON_STAND_IN_GPUS=0)


@finds("error driver_too_old", says="525.60.13")
def driver_too_old_for_tenon(machine):
    machine.driver("470.82.01", 11040, capability=80)


@finds(
    "error driver_too_old",
    "error kernel_failed",
    says="Install driver 580.65.06 or newer, or use a release for CUDA 12",
)
def driver_too_old_for_the_toolkit(machine):
    machine.driver("550.54.14", 12040)
    machine.toolkit(13000)


@finds("note driver_limits", says="595.45.04")
def toolkit_a_little_newer_than_the_driver(machine):
    machine.driver()
    machine.toolkit(13020)


@finds("warning nvcc_not_on_path", says="cuda-13.0/bin' at the front of PATH")
def nvcc_not_on_path(machine):
    machine.driver()
    machine.toolkit(12080, on_path=False)
    machine.toolkit(13000, on_path=False)


@finds("warning cuda_home_wrong", says="may mix")
def cuda_home_of_another_toolkit(machine):
    machine.driver()
    machine.toolkit(12080, on_path=False)
    machine.toolkit(13000)
    machine.set(CUDA_HOME=machine.root / "usr/local/cuda-12.8")


@finds("error gpu_dropped", "warning gpu_too_old", says="Use a release for CUDA 12")
def pascal_with_cuda_13(machine):
    machine.driver(capability=61)
    machine.toolkit(13000)


@finds("warning gpu_too_new", says="CUDA 12.8 or later")
def blackwell_with_an_old_toolkit(machine):
    machine.driver(capability=120)
    machine.toolkit(12040)


@finds("error cudnn_for_another_cuda", says="cuDNN 8.9.7")
def cudnn_for_another_cuda(machine):
    machine.driver()
    machine.toolkit(12080)
    machine.library(f"{SYSTEM}/libcudnn.so.8", 8907, 11080)


@finds("error tensorrt_for_another_cuda", says="pip install --force-reinstall tensorrt-cu12")
def tensorrt_wheel_for_another_cuda(machine):
    machine.driver()
    machine.set(VIRTUAL_ENV=machine.root / "env")
    machine.library(f"{WHEELS}/nvidia/cuda_runtime/lib/libcudart.so.12", 12080)
    machine.library(f"{WHEELS}/tensorrt_libs/libnvinfer.so.10", 101300)
    machine.file(f"{WHEELS}/tensorrt_cu13_libs-10.13.0.dist-info/RECORD")


@finds("warning library_shadowed", says="cuDNN 9.1.0")
def system_cudnn_before_the_wheels(machine):
    machine.driver()
    machine.set(VIRTUAL_ENV=machine.root / "env")
    machine.library(f"{WHEELS}/nvidia/cudnn/lib/libcudnn.so.9", 91002, 12080)
    machine.library("opt/mine/libcudnn.so.9", 90100, 12040)
    machine.search("LD_LIBRARY_PATH", "opt/mine")


@finds("error library_broken", "error library_broken", says="crashed")
def libraries_that_are_cut_or_crash(machine):
    machine.driver()
    machine.file(f"{SYSTEM}/libcudnn.so.9", "cut")
    machine.library(f"{SYSTEM}/libnvinfer.so.10")


@finds("error kernel_failed", says="cuda:0")
def gpu_that_cannot_launch(machine):
    machine.driver()
    machine.set(TENON_STAND_IN_FAIL="cuGraphLaunch:1:719")


@finds("error kernel_failed", says="wrong result")
def gpu_whose_kernels_do_nothing(machine):
    machine.driver()
    machine.set(TENON_NVRTC=os.environ.get("TENON_NVRTC"))


@pytest.mark.parametrize(("set_up", "expected", "says"), CASES)
def test_verdicts(machine, doctor, set_up, expected, says):
    set_up(machine)
    result = doctor("--json")
    report = json.loads(result.stdout)
    findings = report["problems"] + report["notes"]
    assert tuple(f"{finding['severity']} {finding['id']}" for finding in findings) == expected
    assert all(finding["cure"] for finding in findings)
    assert says in " ".join(f"{finding['message']} {finding['cure']}" for finding in findings)
    assert result.returncode == any(finding.startswith("error") for finding in expected)


def test_a_self_test_without_a_gpu_fails(doctor):
    result = doctor("--self-test", "--json")
    assert result.returncode == 1
    assert "self_test_failed" in [problem["id"] for problem in json.loads(result.stdout)["problems"]]


def test_a_good_machine_with_software_in_every_kind_of_place(machine, doctor):
    machine.driver()
    machine.toolkit(12080, on_path=False)
    machine.toolkit(13000)
    machine.library("opt/second/libcudnn.so.9", 90100, 12040)
    machine.library("opt/first/libcudnn.so.9", 91900, 13000)
    machine.loader_cache("opt/first/libcudnn.so.9", "opt/second/libcudnn.so.9")
    machine.library(f"{SYSTEM}/libnvinfer.so.10", 101601)
    machine.file("var/lib/dpkg/status", "Package: libnvinfer10\nVersion: 10.16.1.11-1+cuda13.2\n\n")
    machine.set(VIRTUAL_ENV=machine.root / "env")
    machine.library(f"{WHEELS}/nvidia/cuda_runtime/lib/libcudart.so.12", 12040)
    machine.library(f"{WHEELS}/nvidia/cudnn/lib/libcudnn.so.9", 91002, 12080)
    machine.file("home/miniconda3/envs/old/conda-meta/history")
    machine.library("home/miniconda3/envs/old/lib/libcudnn.so.8", 8201, 11030)

    report = json.loads(doctor("--json").stdout)
    assert (report["problems"], report["notes"]) == ([], [])
    assert (report["driver"]["version"], report["driver"]["cuda"]) == ("580.65.06", "13.0")
    keys = ("name", "version", "cuda", "source", "default", "driver_fit")
    assert {tuple(library[key] for key in keys) for library in report["libraries"]} == {
        ("toolkit", "13.0", "13.0", "system", True, "matched"),
        ("toolkit", "12.8", "12.8", "system", False, "matched"),
        ("cudart", "13.0", "13.0", "system", False, "matched"),
        ("cudart", "12.8", "12.8", "system", False, "matched"),
        ("cudart", "12.4", "12.4", "pip", False, "matched"),
        ("cudnn", "9.19.0", "13.0", "system", True, "matched"),
        ("cudnn", "9.1.0", "12.4", "system", False, "matched"),
        ("cudnn", "9.10.2", "12.8", "pip", False, "matched"),
        ("cudnn", "8.2.1", "11.3", "conda", False, "matched"),
        ("tensorrt", "10.16.1", "13.2", "system", True, "limited"),
        ("libcuda", "580.65.06", None, "system", True, None),
    }
    (gpu,) = report["gpus"]
    assert (gpu["compute_capability"], gpu["memory_bytes"], gpu["measured"]) == ("9.0", 8e9, None)
    assert gpu["precisions"] == ["fp32", "tf32", "fp16", "bf16", "int8", "fp8"]
    assert gpu["peak"]["bytes_per_second"] == 128e9
    assert gpu["peak"]["operations_per_second"]["fp16"] == 2 * 2048 * 4 * 1.5e9
    assert report["kernel_tests"] == [{"cuda_index": 0, "arch": "sm_90a", "compiled": True, "passed": True}]


def test_numbers_that_differ_from_nvidia_smis_are_explained(machine, doctor):
    machine.driver()
    machine.library("driver/libnvidia-ml.so.1", 2, 1, 0)
    machine.set(TENON_STAND_IN_GPUS=2, CUDA_VISIBLE_DEVICES="0,1")
    report = json.loads(doctor("--json").stdout)
    assert [(gpu["cuda_index"], gpu["nvidia_smi_index"]) for gpu in report["gpus"]] == [(0, 2), (1, 1), (None, 0)]
    text = doctor().stdout
    assert "nvidia-smi's GPU 2 is cuda:0; nvidia-smi's GPU 0 is hidden from CUDA" in text
    assert "CUDA_VISIBLE_DEVICES is '0,1'" in text and "CUDA_DEVICE_ORDER is not PCI_BUS_ID" in text
    assert "Listed \\x1b[31m GPU: not seen by CUDA" in text
    assert text.endswith("ran correctly on cuda:1.\n")


def test_this_machine(tenon, device):
    measure = [] if device == "cpu" else ["--measure"]
    report = json.loads(tenon("doctor", "--json", *measure, check=False).stdout)
    assert [library["name"] for library in report["libraries"] if library["used_by_tenon"]] == ["nvrtc"]
    assert report["kernel_tests"][0]["compiled"]
    assert not any(library["load_error"] for library in report["libraries"] if library["name"] == "cupti")
    if measure:
        gpu = report["gpus"][0]
        assert report["kernel_tests"][0]["passed"]
        assert 0.5 < gpu["measured"]["bytes_per_second"] / gpu["peak"]["bytes_per_second"] < 1.05
        for precision, peak in gpu["peak"]["operations_per_second"].items():
            assert 0.3 < gpu["measured"]["operations_per_second"][precision] / peak < 1.25
