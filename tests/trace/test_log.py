"""The log of the command-line profiler that CUDA once had."""

import os
import subprocess
from pathlib import Path

import pytest
from small_models import linear

OPTIONS = """timestamp gpustarttimestamp gpuendtimestamp gridsize threadblocksize dynsmemperblock stasmemperblock
regperthread memtransferdir memtransfersize memtransferhostmemtype streamid localblocksize""".split()  # noqa: SIM905
HEADER = ["# CUDA_PROFILE_LOG_VERSION 2.0", "# CUDA_DEVICE 0 Stand-in sm_90", "# CUDA_CONTEXT 1"]
COLUMNS = (
    "timestamp,gpustarttimestamp,gpuendtimestamp,method,gputime,cputime,gridsizeX,gridsizeY,threadblocksizeX,"
    "threadblocksizeY,threadblocksizeZ,dynsmemperblock,stasmemperblock,regperthread,occupancy,streamid,localblocksize,"
    "memtransfersize,memtransferdir,memtransferhostmemtype"
)
# The kernel's call arrives in a later buffer than the kernel. 64 registers leave room for half of the warps.
WORK = """
tell("call", 100, 9600, 1)
copy(4096, 0x1000, 0x1800, correlation=1)
kernel("_Z4axpyPf", 0x2000, 0x3000, correlation=2)
cupti.cuptiActivityFlushAll(0)
tell("call", 1000, 13250, 2)
tell("call", 14000, 15000, 3)
copy(16, 0x4000, 0x4400, to_host=True, pinned=True, correlation=3)
"""


@pytest.fixture
def run(tenon, cuda_program):
    """Runs a program with the library injected, and gives what it printed as errors."""
    tenon("profile", "--save-library", "saved.so")

    def call(script=WORK, options=None, **variables):
        if options is not None:
            Path("prof.cfg").write_bytes(options)
            variables["CUDA_PROFILE_CONFIG"] = "prof.cfg"
        environment = {**os.environ, "CUDA_PROFILE": "1", "CUDA_INJECTION64_PATH": os.path.abspath("saved.so")}
        result = subprocess.run(cuda_program(script), env=environment | variables, capture_output=True, check=True)
        return result.stderr.decode()

    return call


def log(path="cuda_profile_0.log"):
    return Path(path).read_text().splitlines()


def test_the_default_log(run):
    run()
    assert log() == [
        *HEADER,
        "method,gputime,cputime,occupancy",
        "method=[ memcpyHtoD ] gputime=[ 2.048 ] cputime=[ 9.500 ] ",
        "method=[ _Z4axpyPf ] gputime=[ 4.096 ] cputime=[ 12.250 ] occupancy=[ 0.500 ] ",
        "method=[ memcpyDtoHasync ] gputime=[ 1.024 ] cputime=[ 1.000 ] ",
    ]


def test_every_option_as_keys_and_values(run):
    run(options="\n".join(OPTIONS).encode())
    assert log()[:4] == [*HEADER, COLUMNS]
    assert log()[5] == (
        "timestamp=[ 8.192 ] gpustarttimestamp=[ 18000000002000 ] gpuendtimestamp=[ 18000000003000 ] "
        "method=[ _Z4axpyPf ] gputime=[ 4.096 ] cputime=[ 12.250 ] gridsize=[ 32, 2 ] threadblocksize=[ 128, 2, 1 ] "
        "dynsmemperblock=[ 1024 ] stasmemperblock=[ 16 ] regperthread=[ 64 ] occupancy=[ 0.500 ] streamid=[ 7 ] "
        "localblocksize=[ 1 ] "
    )


@pytest.mark.parametrize(
    "options",
    [
        "\n".join(OPTIONS).encode(),
        ("# mine\r\n\r\n\t" + " # why\r\n\t".join(reversed(OPTIONS * 2)).upper() + "\r\n#gridsize3d").encode(
            "utf-8-sig"
        ),
        "\r\n".join(OPTIONS).title().encode(),
        ", ".join(OPTIONS).encode(),
    ],
    ids=["plain", "untidy", "titled", "one-line"],
)
def test_every_option_as_csv(run, options):
    run(options=options, COMPUTE_PROFILE_CSV="1")
    assert log() == [
        *HEADER,
        "# CUDA_PROFILE_CSV 1",
        COLUMNS,
        "4.096,18000000001000,18000000001800,memcpyHtoD,2.048,9.500,,,,,,,,,,7,,4096,0,0",
        "8.192,18000000002000,18000000003000,_Z4axpyPf,4.096,12.250,32,2,128,2,1,1024,16,64,0.500,7,1",
        "16.384,18000000004000,18000000004400,memcpyDtoHasync,1.024,1.000,,,,,,,,,,7,,16,1,1",
    ]


def test_the_other_options(run):
    options = b"gridsize\ngridsize3d\nprofilelogformat CSV\nenableonstart 0\nconckerneltrace\ncacheconfigrequested"
    run('kernel("a", 1, 2); tell("profiler", 1); kernel("=b,]\\n", 3, 4)', options)
    assert log()[4:] == [
        "method,gputime,cputime,gridsizeX,gridsizeY,gridsizeZ,occupancy,cacheconfigrequested",
        "\\x3db\\x2c\\x5d\\x0a,0.001,,32,2,3,0.500,1",
    ]


def test_what_cannot_be_served_is_warned_of(run):
    run(WORK + 'tell("drop", 3)', b"active_warps\nstreamid\nenableonstart 2\nactive_warps\n\x1b[2J")
    warnings = [line for line in log() if "NV_Warning" in line]
    for warning, cause in zip(warnings, ["'active_warps'", "0 or 1", "\\x1b[2j", "3 records"], strict=True):
        assert cause in warning
    assert sum("streamid=[ 7 ]" in line for line in log()) == 3


def test_a_missing_options_file_is_warned_of_and_an_empty_one_is_not(run):
    run(CUDA_PROFILE_CONFIG="none.cfg")
    assert "NV_Warning" in log()[3] and "none.cfg" in log()[3]
    run(options=b"")
    assert log()[3] == "method,gputime,cputime,occupancy"


def test_each_context_has_a_log_where_the_program_began(run):
    script = 'open("pid", "w").write(str(os.getpid())); os.chdir("/"); tell("context", 101); kernel("k", 1, 2)'
    run(script, COMPUTE_PROFILE_LOG="%p-%d.log", CUDA_PROFILE_LOG="other.log", TENON_STAND_IN_GPUS="2")
    process = Path("pid").read_text()
    assert len(log(f"{process}-0.log")) == 4
    assert log(f"{process}-1.log")[1:3] == ["# CUDA_DEVICE 1 Stand-in sm_90", "# CUDA_CONTEXT 2"]
    run(script, CUDA_PROFILE_LOG="one.log", TENON_STAND_IN_GPUS="2")
    assert (len(log("one.log")), len(log("one.log.1"))) == (4, 5)


def test_a_log_on_standard_output_shares_it_with_the_program(program, cuda_program):
    variables = {**os.environ, "CUDA_PROFILE": "1", "CUDA_PROFILE_LOG": "/dev/stdout"}
    with open("out.txt", "wb") as output:
        subprocess.run(
            [program, "profile", "--", *cuda_program("print('mine')")], env=variables, stdout=output, check=True
        )
    assert log("out.txt") == [*HEADER, "method,gputime,cputime,occupancy", "mine"]


def test_zero_turns_it_off_and_failures_are_told(run):
    assert run(CUDA_PROFILE="0") == ""
    assert not Path("cuda_profile_0.log").exists()
    assert run(CUDA_PROFILE_LOG="no/such.log").count("cannot write the profiler's log") == 1
    assert "another profiler" in run(TENON_STAND_IN_CUPTI_BUSY="1")
    assert "another profiler" in log()[-1]


def test_the_wrapper_writes_it_too(tenon, cuda_program):
    result = tenon("profile", "--", *cuda_program(WORK), env={"COMPUTE_PROFILE": 1})
    assert "Kernels: 1" in result.stdout
    assert len(log()) == 7


def test_tenon_obeys_the_variables_with_no_wrapper(tenon):
    tenon("bench", linear("model.onnx", batch=2), "--iterations", 5, "--kernels", "generic", env={"CUDA_PROFILE": 1})
    assert log()[:3] == HEADER
    assert len(log()[4:]) >= 5
    assert all(line.startswith("method=[ tenon_matmul_4to3_direct_product ] gputime=[ 5.000 ]") for line in log()[4:])
