"""A project outside the tree, made of the whole programs in the manual, against the installed package."""

import os
import re
import subprocess

import pytest
from doc_pages import BIAS, DOCS, examples, project_files, write_classifier

# Links the pipeline alone, and checks that its exceptions are the application's.
PIPELINE_USER = """
#include <tenon/detect.h>
int main() try {
  tenon::Detector detector(std::vector<tenon::Engine>{});
  return 1;
} catch (const tenon::Error&) {
  return 0;
}
"""


def run(*command, status=0, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def prefix(build_folder, tmp_path_factory):
    """Moved after it was installed."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", build_folder, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "second place")


@pytest.fixture(scope="module")
def project(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, text in project_files([*examples("embed.md"), *examples("serve.md")]).items():
        (folder / name).write_text(text)
    (folder / "frames.cpp").write_text(PIPELINE_USER)
    with (folder / "CMakeLists.txt").open("a") as file:
        file.write("add_executable(frames frames.cpp)\ntarget_link_libraries(frames Tenon::pipeline)\n")
    strict = "-DCMAKE_C_FLAGS=-std=c99 -pedantic -Wall -Wextra -Werror"
    run("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", strict)
    run("cmake", "--build", folder / "build")
    write_classifier(folder)
    return folder


def test_the_examples_build_an_engine_and_run_it(project, build_folder, device):
    environment = {**os.environ, "TENON_CACHE_DIR": str(project / "cache")}
    if device == "cpu":
        environment["TENON_CUDA_DRIVER"] = str(build_folder / "libtenon_stand_in_driver.so")
        environment["TENON_NVRTC"] = str(build_folder / "libtenon_stand_in_nvrtc.so")
        environment["TENON_STAND_IN_KERNELS"] = str(project)
        # Only the generic kernels run on the stand-in.
        source = project / "service.cpp"
        source.write_text(source.read_text().replace("kU8}}});", 'kU8}}, .kernels = "generic"});'))
        run("cmake", "--build", project / "build")
    for name in ("service", "deployed", "plain"):
        assert float(run(project / "build" / name, cwd=project, env=environment).stdout) == BIAS[0]
    run(project / "build" / "frames")


def test_failures_cross_the_c_boundary(project, tmp_path):
    assert "model.engine" in run(project / "build" / "plain", cwd=tmp_path, status=1).stderr


def test_the_installed_files_stand_alone(prefix):
    assert run(prefix / "bin" / "tenon", "--version").stdout.startswith("tenon ")
    for header in (prefix / "include" / "tenon").iterdir():
        for name in re.findall(r'#include [<"](.*)[>"]', header.read_text()):
            assert re.fullmatch(r"tenon/\w+\.h|[a-z_]+|std(def|int)\.h", name), header
    for file in prefix.glob("lib*/**/cmake/Tenon/*"):
        assert str(DOCS.parent) not in file.read_text()


def test_configuring_names_every_missing_package(tmp_path):
    hidden = ("-DCMAKE_FIND_ROOT_PATH=" + str(tmp_path), "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY")
    message = " ".join(run("cmake", "-S", DOCS.parent, "-B", tmp_path, *hidden, status=1).stderr.split())
    assert re.search("apt-get install libprotobuf-dev .* libeigen3-dev libjpeg-dev .* zlib1g-dev", message)
