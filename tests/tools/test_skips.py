import subprocess
import sys

import pytest

from tools import skips

GOOGLETEST = """<testsuites><testsuite>
<testcase name="Runs" classname="Suite" status="run" />
<testcase name="Other" classname="Suite" status="{}">{}</testcase>
</testsuite></testsuites>"""


def skipped_by_googletest(reason):
    return GOOGLETEST.format("run", f'<skipped message="needs/a/GPU_test.cpp:7&#x0A;{reason}" />')


@pytest.mark.parametrize(
    ("results", "status"),
    [
        (GOOGLETEST.format("run", ""), 0),
        (skipped_by_googletest("needs a GPU"), 0),
        (skipped_by_googletest("ffmpeg was not found"), 1),
        (skipped_by_googletest(""), 1),
        (GOOGLETEST.format("notrun", ""), 1),
    ],
)
def test_googletest(tmp_path, results, status):
    (tmp_path / "program.xml").write_text(results)
    assert skips.main([str(tmp_path), "--strict"]) == status
    assert skips.main([str(tmp_path)]) == 0


def test_pytest(tmp_path, capsys):
    modules = {
        "a": "def test_it(): pytest.skip('needs outside data: a folder')",
        "b": "pytest.skip('needs a GPU', allow_module_level=True)",
        "c": "pytest.importorskip('not_installed')",
        "d": "@pytest.mark.skipif(True, reason='needs FFmpeg')\ndef test_it(): pass",
        "e": "@pytest.mark.xfail(reason='known')\ndef test_it(): assert 1 == 2",
    }
    for name, text in modules.items():
        (tmp_path / f"test_{name}.py").write_text(f"import pytest\n{text}\n")
    subprocess.run([sys.executable, "-m", "pytest", "--junitxml=pytest.xml"], cwd=tmp_path, check=True)
    assert skips.main([str(tmp_path), "--strict"]) == 1
    *listed, verdict = capsys.readouterr().out.splitlines()
    assert len(listed) == 4
    assert verdict.endswith("not for: could not import 'not_installed': No module named 'not_installed'; needs FFmpeg")


def test_no_results_is_an_error(tmp_path):
    with pytest.raises(SystemExit):
        skips.main([str(tmp_path)])
