"""`tenon profile`, on programs that play CUDA to a stand-in for CUPTI."""

import contextlib
import csv
import ctypes
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

# Kernels run in 1-5, 3-7 and 12-13 us, and copies in 0.5-2 and 12.5-15. A memset takes 8-9.
WORK = """
kernel("_Z4axpyPf", 12000, 13000)
copy(1000, 12500, 15000, to_host=True, pinned=True, stream=9)
kernel("_Z4axpyPf", 1000, 5000, correlation=4)
kernel("plain", 3000, 7000)
copy(3000, 500, 2000)
tell("memset", 64, 8000, 9000)
tell("call", 100, 400, 4)
tell("mark", None, 450, 1)
tell("mark", "step", 50, 1)
"""


@pytest.fixture
def profile(tenon, cuda_program):
    def call(script, *flags, **options):
        return json.loads(tenon("profile", "--json", *flags, "--", *cuda_program(script), **options).stdout)

    return call


def counts(totals):
    return {total["name"]: total["count"] for total in totals}


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("version", [19, 130000, 130202])
def test_the_summary_adds_up_with_each_layout_of_records(profile, version):
    report = profile(WORK, env={"TENON_STAND_IN_CUPTI_VERSION": version})
    assert report["kernels"] == [
        {"name": "axpy(float*)", "symbol": "_Z4axpyPf", "count": 2, "total_us": 5, "min_us": 1, "max_us": 4},
        {"name": "plain", "symbol": "plain", "count": 1, "total_us": 4, "min_us": 4, "max_us": 4},
    ]
    assert [(copy["name"], copy["bytes"], copy["total_us"]) for copy in report["copies"]] == [
        ("DtoH pinned", 1000, 2.5),
        ("HtoD pageable", 3000, 1.5),
        ("memset", 64, 1),
    ]
    times = {"span_us": 14.5, "kernels_us": 7, "copies_us": 4, "overlap_us": 1.5, "idle_us": 4}
    assert report["gpus"] == [{"device": 0, "name": "Stand-in sm_90", **times}]
    assert (report["lost_records"], report["warnings"], report["calls"], report["ranges"]) == (0, [], [], [])


def test_the_text_follows_the_programs_output(tenon, cuda_program):
    result = tenon("profile", "--top", 1, "--", *cuda_program(WORK + "print('mine')"))
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert lines[:3] == ["mine", "", "Kernels: 3 in 9.00 us"]
    assert "55.6 % 5.00 us 2 2.50 us 1.00 us 4.00 us axpy(float*)" in lines
    assert "50.0 % 2.50 us 2 1.25 us 1.00 us 1.50 us 3.1 kB 1.2 GB/s (2 others)" in lines
    assert lines[-2:] == ["Both at once 1.50 us 10.3 %", "Idle 4.00 us 27.6 %"]
    assert result.stderr == ""


def test_files_hold_every_event_in_order(profile):
    report = profile(WORK, "--host", "--csv", "t.csv", "--trace", "t.json")
    assert (counts(report["calls"]), counts(report["ranges"])) == ({"cudaLaunchKernel": 1}, {"step": 1})
    rows = rows_of("t.csv")
    assert all(None not in row and None not in row.values() for row in rows)
    expected = [("range", 0, 0.4), ("call", 0.05, 0.3), ("copy", 0.45, 1.5), ("kernel", 0.95, 4), ("kernel", 2.95, 4)]
    expected += [("memset", 7.95, 1), ("kernel", 11.95, 1), ("copy", 12.45, 2.5)]
    assert [(row["kind"], float(row["start_us"]), float(row["duration_us"])) for row in rows] == expected
    keys = ("stream", "correlation", "grid_z", "block_x", "registers", "dynamic_shared_bytes")
    assert [rows[3][key] for key in keys] == ["7", "4", "3", "128", "64", "1024"]

    events = json.loads(Path("t.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert [(span["cat"], span["ts"], span["dur"]) for span in spans] == expected
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    stream = "GPU 0 stream 7"
    assert [tracks[span["tid"]] for span in spans[:5]] == ["Thread 55", "Thread 55", stream, f"{stream} (2)", stream]


def test_buffers_that_come_out_of_order_are_merged(profile):
    rng = random.Random(7)
    spans = [(start, start + rng.randrange(1, 30)) for start in rng.sample(range(1, 50000), 3000)]
    script = f"""
for i, (a, b) in enumerate({spans}):
    kernel("k", a, b) if i % 2 else copy(1, a, b)
    if i % 700 == 0: cupti.cuptiActivityFlushAll(0)
"""
    (gpu,) = profile(script, "--csv", "t.csv")["gpus"]
    copying, computing = ({t for a, b in spans[half::2] for t in range(a, b)} for half in (0, 1))
    busy = copying | computing
    assert round(1000 * gpu["overlap_us"]) == len(copying & computing)
    assert round(1000 * gpu["idle_us"]) == max(busy) + 1 - min(busy) - len(busy)
    starts = [float(row["start_us"]) for row in rows_of("t.csv")]
    assert len(starts) == len(spans)
    assert all(a <= b for a, b in itertools.pairwise(starts))


def test_names_stay_text(tenon, cuda_program):
    name = '=cmd|"a,b"\n\x1b[31m</script>\\\udcff'
    script = f"kernel({name!a}, 1, 2)"
    result = tenon("profile", "--csv", "t.csv", "--trace", "t.json", "--", *cuda_program(script))
    shown = '=cmd|"a,b"\\x0a\\x1b[31m</script>\\\\xff'
    assert shown in result.stdout
    assert [row["name"] for row in rows_of("t.csv")] == ["'" + shown]
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X"] == [name.replace("\udcff", "\ufffd")]


def test_a_million_launches_take_little_memory(program, cuda_program):
    script = """
def peak_kilobytes(process):
    return int(next(line for line in open(f"/proc/{process}/status") if "VmHWM" in line).split()[1])
before = peak_kilobytes("self")
kernel("k", 1000, 2000, count=1_000_000)
assert peak_kilobytes("self") - before < 20_000
"""
    # The data limit holds for Tenon, whose spool file is larger, and for the program alike.
    command = ["sh", "-c", 'ulimit -d 64000 && exec "$@"', "sh", program, "profile", "--json", "--"]
    result = subprocess.run([*command, *cuda_program(script)], capture_output=True, check=True)
    report = json.loads(result.stdout)
    assert (counts(report["kernels"]), report["lost_records"]) == ({"k": 1_000_000}, 0)
    assert report["gpus"][0]["idle_us"] == 999_999


def test_lost_records_are_counted(profile):
    report = profile('kernel("done", 1, 2); kernel("running", 0, 0); tell("drop", 5)')
    assert (counts(report["kernels"]), report["lost_records"]) == ({"done": 1}, 6)
    assert "6 records are lost" in report["warnings"][0]


def test_records_that_cannot_be_saved_are_counted(profile):
    script = """
import resource
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
kernel("k", 1, 2, count=30_000)
"""
    report = profile(script)
    assert 0 < report["lost_records"] == 30_000 - report["kernels"][0]["count"]
    assert "could not be saved" in report["warnings"][0]


def test_start_and_stop_are_obeyed(profile):
    script = 'kernel("a", 1, 2); tell("profiler", 1); kernel("b", 3, 4); tell("profiler", 0); kernel("c", 5, 6)'
    assert set(counts(profile(script)["kernels"])) == {"a", "b"}
    assert set(counts(profile(script, "--paused")["kernels"])) == {"b"}
    assert "cudaProfilerStart" in profile('kernel("a", 1, 2)', "--paused")["warnings"][0]


def test_descendants_are_traced_and_a_fork_adds_nothing(profile):
    script = """
kernel("parent", 1, 2)
if os.fork() == 0: sys.exit()
os.wait()
os.spawnv(os.P_WAIT, sys.executable, [sys.executable, sys.argv[0], "kernel('child', 3, 4); tell('context', 101); kernel('child', 3, 4)"])
"""  # noqa: E501
    report = profile(script, env={"TENON_STAND_IN_GPUS": 2})
    assert (counts(report["kernels"]), report["cuda_processes"]) == ({"parent": 1, "child": 2}, 2)
    assert [(gpu["device"], gpu["kernels_us"]) for gpu in report["gpus"]] == [(0, 0.002), (1, 0.001)]
    assert report["warnings"] == []


def test_a_crash_keeps_what_was_flushed(program, cuda_program):
    script = """
kernel("early", 1, 2)
folder = os.environ["TENON_TRACE_SPOOL"]
while not any(b"early" in open(f"{folder}/{name}", "rb").read() for name in os.listdir(folder) if "process" in name):
    time.sleep(0.02)
cupti.cuptiActivityFlushAll(0)
os.kill(os.getpid(), signal.SIGKILL)
"""
    command = [program, "profile", "--json", "--csv", "t.csv", "--", *cuda_program(script)]
    result = subprocess.run(command, capture_output=True, check=False, timeout=60)
    report = json.loads(result.stdout)
    assert (result.returncode, report["signal"], report["exit_status"]) == (-signal.SIGKILL, signal.SIGKILL, None)
    assert [row["name"] for row in rows_of("t.csv")] == ["early"]
    assert "ended abruptly" in report["warnings"][0]


@pytest.mark.parametrize("status", [0, 3, 130])
def test_a_program_without_cuda_is_said_to_be_so_and_keeps_its_status(tenon, status):
    result = tenon("profile", "--", "sh", "-c", f"cat; exit {status}", input="typed", check=False)
    assert (result.returncode, result.stdout) == (status, "typed")
    assert "never used CUDA" in result.stderr


def test_nvtx_without_cuda_does_no_harm(tenon):
    script = "import ctypes, os; print(ctypes.CDLL(os.environ['NVTX_INJECTION64_PATH']).InitializeInjectionNvtx2(0))"
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        pytest.skip("needs a machine with no GPU driver")
    result = tenon("profile", "--host", "--", sys.executable, "-c", script, env={"TENON_CUPTI": None})
    assert (result.stdout, "never used CUDA" in result.stderr) == ("0\n", True)


def test_arguments_reach_the_program_untouched(tenon):
    words = ["--json", "", "[a,b]", "--", "build", "--help", "a b", "$HOME"]
    assert tenon("profile", "--", "printf", "%s\\n", *words).stdout.splitlines() == words


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_signals_are_passed_on(program, sent):
    # Short sleeps, since Python misses a signal that comes just before it blocks until it wakes.
    script = f"import signal, sys, time; signal.signal({sent:d}, lambda *_: sys.exit(9)); print(flush=True)"
    script += "\nfor _ in range(1500): time.sleep(0.05)"
    command = [program, "profile", "--", sys.executable, "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(sent)
        assert process.wait(timeout=60) == 9


def test_ctrl_c_reaches_the_program_once(program):
    script = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
signal.sigwait([signal.SIGINT])
raise SystemExit(8 if signal.sigtimedwait([signal.SIGINT], 0.5) else 9)
"""
    ours, theirs = os.openpty()
    command = ["setsid", "--ctty", "--wait", program, "profile", "--", sys.executable, "-c", script]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        os.write(ours, b"\x03")
        assert process.wait(timeout=60) == 9
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"TENON_CUPTI": "/no/libcupti.so"}, "pip install nvidia-cuda-cupti"),
        ({"TENON_STAND_IN_CUPTI_BUSY": 1}, "another profiler"),
        ({"TENON_STAND_IN_CUPTI_VERSION": 140000}, "cannot read the records"),
    ],
)
def test_a_failure_to_trace_fails_and_loses_nothing(tenon, cuda_program, variables, cause):
    Path("t.csv").write_text("earlier")
    result = tenon("profile", "--csv", "t.csv", "--", *cuda_program("print('ran')"), env=variables, check=False)
    assert (result.returncode, result.stdout, Path("t.csv").read_text()) == (1, "ran\n", "earlier")
    assert cause in result.stderr


def test_cupti_is_found_by_its_name(profile, build_folder):
    folder = Path("lib").absolute()
    folder.mkdir(parents=True)
    os.symlink(build_folder / "libtenon_stand_in_cupti.so", folder / "libcupti.so.13")
    variables = {"TENON_CUPTI": None, "LD_LIBRARY_PATH": folder}
    assert counts(profile('kernel("k", 1, 2)', env=variables)["kernels"]) == {"k": 1}


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ([], 2, "give a program after --"),
        (["touch", "ran"], 2, "Put -- before"),
        (["--", "no-such-program"], 1, "cannot start 'no-such-program'"),
        (["--csv", "no/t.csv", "--", "touch", "ran"], 1, "cannot write"),
        (["--csv", "a", "--trace", "./a", "--", "touch", "ran"], 2, "same file"),
        (["--csv", "data.csv", "--", "touch", "ran", "data.csv"], 1, "would overwrite"),
    ],
)
def test_mistakes_are_refused_before_the_run(tenon, words, status, cause):
    Path("data.csv").write_text("data")
    result = tenon("profile", *words, check=False)
    assert (result.returncode, Path("ran").exists(), Path("data.csv").read_text()) == (status, False, "data")
    assert cause in result.stderr


def test_a_copy_of_the_program_needs_no_other_file(program, cuda_program):
    copy = shutil.copy(program, Path("tenon").absolute())
    result = subprocess.run([copy, "profile", "--", *cuda_program(WORK)], capture_output=True, text=True, check=True)
    assert "Kernels: 3" in result.stdout
