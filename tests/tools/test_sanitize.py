import pytest

from tools import sanitize

PROGRAM = """#!/bin/sh
echo 'Running main() from gtest_main.cc'
echo 'Compile.'
echo '  ForHopper'
echo 'Products/OnGpu.'
echo '  Best/float16  # GetParam() = 1-byte object <01>'
"""
SANITIZER = """#!/bin/sh
cd "$(dirname "$0")"
echo "$2 $6 $TENON_TEST_SHARE $TENON_TEST_ALL_CANDIDATES $TENON_REQUIRE_GPU" >>calls
echo '[  PASSED  ] 1 test.'
if [ "$2" = memcheck ]; then
  echo '========= ERROR SUMMARY: 0 errors'
elif [ -e racy ] && [ "$TENON_TEST_SHARE" = 3/8 ]; then
  echo '========= RACECHECK SUMMARY: 10 hazards displayed (0 errors, 10 warnings)'
else
  echo '========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)'
fi
"""


@pytest.fixture
def run(tmp_path):
    """Gives the exit status, and how the sanitizer was called."""
    for name, text in (("program", PROGRAM), ("sanitizer", SANITIZER)):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)

    def run():
        (tmp_path / "calls").write_text("")
        status = sanitize.main([f"--{name}={tmp_path / name}" for name in ("program", "sanitizer", "out")])
        return status, sorted((tmp_path / "calls").read_text().splitlines())

    return run


def call(tool, share):
    return f"{tool} --gtest_filter=Products/OnGpu.Best/float16 {share}/8 1 1"


EVERY_CALL = [call(tool, share) for tool in ("memcheck", "racecheck") for share in range(1, 9)]


def test_only_what_has_not_passed_runs_again(run, tmp_path):
    (tmp_path / "racy").touch()
    assert run() == (1, EVERY_CALL)
    assert [log.name for log in tmp_path.glob("out/*/*.failed")] == [
        "racecheck.Products.OnGpu.Best.float16.3-of-8.failed"
    ]
    (tmp_path / "racy").unlink()
    assert run() == (0, [call("racecheck", 3)])
    assert not list(tmp_path.glob("out/*/*.failed"))
    assert run() == (0, [])


def test_a_changed_program_starts_anew(run, tmp_path):
    assert run() == (0, EVERY_CALL)
    (tmp_path / "program").write_text(PROGRAM + "\n")
    assert run() == (0, EVERY_CALL)


@pytest.mark.parametrize(
    ("status", "output", "expected"),
    [
        (0, "[  PASSED  ] 1 test.\nERROR SUMMARY: 0 errors", "passed"),
        (1, "[  PASSED  ] 1 test.\nERROR SUMMARY: 0 errors", "failed"),
        (0, "[  PASSED  ] 1 test.\nERROR SUMMARY: 10 errors", "failed"),
        (0, "[  PASSED  ] 1 test.", "failed"),
        (0, "[  PASSED  ] 0 tests.\nERROR SUMMARY: 0 errors", "failed"),
        (0, "[  PASSED  ] 0 tests.\n[  SKIPPED ] 1 test, listed below:\nERROR SUMMARY: 0 errors", "skipped"),
    ],
)
def test_a_pass_needs_the_word_of_both_the_test_and_the_tool(status, output, expected):
    assert sanitize.verdict("memcheck", status, output) == expected


def test_the_real_programs_tests_are_found(build_folder):
    tests = sanitize.list_tests(build_folder / "test_kernels", "*")
    assert {"CandidatesOnAnyGpu.Attention", "Products/CandidatesOnGpu.Best/float16"} <= set(tests)
    assert "CandidatesCompile.ForHopper" not in tests
