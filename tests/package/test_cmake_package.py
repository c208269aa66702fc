"""A project outside the tree, made of the examples in today's manual and the released one, against the package."""

import os
import re
import shutil
import subprocess

import pytest
from doc_pages import (
    BIAS,
    DOCS,
    RELEASED,
    examples,
    project_files,
    write_checkpoint,
    write_classifier,
    write_detector,
    write_photos,
)

TODAYS_FILES = project_files([*examples("embed.md"), *examples("serve.md")])
RELEASED_FILES = project_files(examples(RELEASED))
PROJECTS = {"released": RELEASED_FILES} | ({} if TODAYS_FILES == RELEASED_FILES else {"today": TODAYS_FILES})
# The released examples that are not whole programs, by the names under which fragments.cpp.in includes them.
FRAGMENTS = ("detector", "editing", "builder", "pipeline", "enqueue", "result_shapes")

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
def environment(build_folder, device, tmp_path_factory):
    """Without a GPU, generic kernels run on the stand-in."""
    folder = tmp_path_factory.mktemp("kernels")
    stand_in = {
        "TENON_CUDA_DRIVER": str(build_folder / "libtenon_stand_in_driver.so"),
        "TENON_NVRTC": str(build_folder / "libtenon_stand_in_nvrtc.so"),
        "TENON_STAND_IN_KERNELS": str(folder),
    }
    return {**os.environ, "TENON_CACHE_DIR": str(folder / "cache"), **(stand_in if device == "cpu" else {})}


def build_project(folder, prefix):
    strict = "-DCMAKE_C_FLAGS=-std=c99 -pedantic -Wall -Wextra -Werror"
    run("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", strict)
    run("cmake", "--build", folder / "build")


@pytest.fixture(scope="module", params=PROJECTS)
def project(request, prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, text in PROJECTS[request.param].items():
        (folder / name).write_text(text)
    (folder / "frames.cpp").write_text(PIPELINE_USER)
    with (folder / "CMakeLists.txt").open("a") as file:
        file.write("add_executable(frames frames.cpp)\ntarget_link_libraries(frames Tenon::pipeline)\n")
    build_project(folder, prefix)
    write_classifier(folder)
    return folder


def test_the_examples_build_an_engine_and_run_it(project, environment, device):
    if device == "cpu":
        source = project / "service.cpp"
        source.write_text(source.read_text().replace("kU8}}});", 'kU8}}, .kernels = "generic"});'))
        run("cmake", "--build", project / "build")
    for name in ("service", "deployed", "plain"):
        assert float(run(project / "build" / name, cwd=project, env=environment).stdout) == BIAS[0]
    run(project / "build" / "frames")


def test_the_released_fragments_run(prefix, environment, tmp_path):
    fragments = [text for language, text in examples(RELEASED) if language == "cpp" and "int main" not in text]
    for name, text in zip(FRAGMENTS, fragments, strict=True):
        (tmp_path / f"{name}.inc").write_text(text)
    shutil.copy(RELEASED.with_name("fragments.cpp.in"), tmp_path / "fragments.cpp")
    head = RELEASED_FILES["CMakeLists.txt"].partition("add_executable")[0]
    target = "add_executable(fragments fragments.cpp)\ntarget_link_libraries(fragments Tenon::compiler)\n"
    (tmp_path / "CMakeLists.txt").write_text(head + target)
    build_project(tmp_path, prefix)
    for write in (write_classifier, write_detector, write_checkpoint, write_photos):
        write(tmp_path)
    shutil.copy(tmp_path / "photo.jpg", tmp_path / "cat.jpg")
    printed = run(tmp_path / "build" / "fragments", cwd=tmp_path, env=environment).stdout
    assert re.search(r"(?m)^(person|car|dog) 0\.\d+$", printed)
    assert re.search(r"(?m)^photos/4.jpg: [1-9]", printed)
    assert printed.endswith(f"used 5 images\nscore {BIAS[0]:g}\nboxes 400\n")
    assert {"backbone.onnx", "mnist.onnx"} <= {path.name for path in tmp_path.iterdir()}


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
