"""Videos that are trimmed, damaged or change their size, and their drawn copies."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cameras import Camera, Watcher
from detectors import columns, fixed_detector, metadata_of
from small_models import json_lines

pytestmark = pytest.mark.skipif(shutil.which("ffmpeg") is None, reason="needs FFmpeg")
OPEN_GOP = [
    "-pix_fmt",
    "yuv420p",
    "-x264-params",
    "open-gop=1:keyint=12:min-keyint=12:bframes=3:b-adapt=0:repeat-headers=1",
]


@pytest.fixture(autouse=True)
def files(in_own_folder):
    fixed_detector("m.onnx", columns([[30, 37, 40, 18, 0, 0.1, 0]]), metadata=metadata_of())


@pytest.fixture
def detect(tenon):
    return lambda *arguments, **options: tenon("detect", "m.onnx", *arguments, "--json", "--device", "cpu", **options)


def ffmpeg(*words):
    return subprocess.run(["ffmpeg", "-v", "error", *map(str, words)], check=True, capture_output=True).stdout


def make(source, *words):
    ffmpeg("-f", "lavfi", "-i", source, *words)
    return Path(words[-1])


def probe(path):
    command = ["ffprobe", "-v", "error", "-of", "json", "-show_streams", "-show_entries", "packet=pts_time", path]
    found = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return found["streams"][0] | {"times": sorted(float(packet["pts_time"]) for packet in found["packets"])}


def test_only_a_video_that_lost_something_is_damaged(detect):
    whole = make("testsrc2=160x96:d=2", *OPEN_GOP, "whole.mp4")
    ffmpeg("-ss", 0.7, "-i", whole, "-c", "copy", "trimmed.mkv", "-c", "copy", "trimmed.ts")
    stream = Path("trimmed.ts").read_bytes()
    Path("joined midway.ts").write_bytes(stream[:564] + stream[188 * 30 :])
    Path("spliced.ts").write_bytes(stream * 2)
    content = bytearray(whole.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 1500] = bytes(1500)
    Path("hole.mp4").write_bytes(content)
    Path("hole.ts").write_bytes(stream[: 188 * 60] + stream[188 * 75 :])
    result = detect("trimmed.mkv", "trimmed.ts", "joined midway.ts", "spliced.ts", "hole.mp4", "hole.ts", check=False)
    damaged = [line.split("'")[1] for line in result.stderr.splitlines() if "error:" in line]
    assert damaged == ["hole.mp4", "hole.ts"], result.stderr


def test_each_frame_has_its_own_size(detect):
    sizes = [(64, 32), (32, 64), (96, 48)]
    parts = [
        make(f"color=white:{w}x{h}:d=0.2", "-output_ts_offset", i / 5, f"{i}.ts") for i, (w, h) in enumerate(sizes)
    ]
    Path("a.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    command = ["ffprobe", "-v", "quiet", "-of", "json", "-show_entries", "frame=width,height", "a.ts"]
    frames = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["frames"]
    expected = [(frame["width"], frame["height"]) for frame in frames]
    assert set(expected) == set(sizes)
    assert [(line["width"], line["height"]) for line in json_lines(detect("a.ts", "--draw", "out"))] == expected
    drawn = ffmpeg("-i", "out/a.mp4", "-vsync", "passthrough", "-f", "rawvideo", "-pix_fmt", "gray", "-")
    upright = np.frombuffer(drawn, "u1").reshape(len(expected), 32, 64)[expected.index((32, 64))]
    assert upright[:, 26:38].min() > 230 and upright[:, :22].max() < 25


@pytest.mark.parametrize(
    ("source", "filters"),
    [
        ("testsrc=64x48:r=30:d=3", "select='lt(t,0.3)+not(mod(n,10))'"),
        ("testsrc=64x48:r=30000/1001:d=0.5", "setsar=4/3"),
    ],
)
def test_a_drawn_copy_keeps_its_timing_and_shape(detect, source, filters):
    make(source, "-vf", filters, "-vsync", "vfr", "-pix_fmt", "yuv420p", "a.mp4")
    detect("a.mp4", "--draw", "out")
    before, after = probe("a.mp4"), probe("out/a.mp4")
    assert after["times"] == pytest.approx(before["times"], abs=1e-4)
    assert float(after["duration"]) == pytest.approx(float(before["duration"]), abs=0.04)
    assert after["sample_aspect_ratio"] == before["sample_aspect_ratio"]


@pytest.mark.parametrize("tags", [("unknown",) * 3, ("bt709",) * 3, ("bt2020nc", "bt2020", "arib-std-b67")])
def test_a_drawn_copy_keeps_its_colours(detect, tags):
    filters = "format=yuv420p,setparams=colorspace={}:color_primaries={}:color_trc={}".format(*tags)
    make("color=0x30c050:64x48:d=0.1", "-vf", filters, "a.mp4")
    detect("a.mp4", "--draw", "out")
    after = probe("out/a.mp4")
    assert tuple(after.get(f"color_{key}", "unknown") for key in ("space", "primaries", "transfer")) == tags
    stored = [np.frombuffer(ffmpeg("-i", path, "-f", "rawvideo", "-"), "u1") for path in ("a.mp4", "out/a.mp4")]
    # One level is lost on the way to RGB and one on the way back. The wrong matrix is off by over ten.
    np.testing.assert_allclose(*(levels.astype(int) for levels in stored), atol=2)


def test_only_a_drawn_video_is_replaced(detect):
    make("testsrc=64x48:d=0.1", "a.mp4")
    detect("a.mp4", "--draw", "out")
    detect("a.mp4", "--draw", "out")
    assert os.listdir("out") == ["a.mp4"]
    ffmpeg("-i", "out/a.mp4", "-c", "copy", "edited.mp4")
    edited = Path("edited.mp4").replace("out/a.mp4").read_bytes()
    detect("a.mp4", "--draw", "out")
    assert (sorted(os.listdir("out")), Path("out/a.mp4").read_bytes()) == (["a-2.mp4", "a.mp4"], edited)


def test_every_way_of_stopping_keeps_the_recording_and_those_before(program, detect):
    endings = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, None]
    with Camera(1_000_000) as camera:
        for number, ending in enumerate(endings):
            address = f"http://{camera.host}/door.cgi?pwd=secret"
            with Watcher(program, "detect", "m.onnx", address, "--draw", "out", "--device", "cpu") as run:
                run.read_until(lambda run=run: len(run.lines) == 20)
                if ending is None:
                    run.stdout.close()
                    assert run.wait(20) == 1
                else:
                    # As systemd does, which signals every process of a service.
                    for process in [run.pid, *run.children()]:
                        os.kill(process, ending)
                    run.communicate(timeout=20)
                    assert run.returncode == -ending, run.messages
            assert len(probe(f"out/door-{number + 1}.mp4" if number else "out/door.mp4")["times"]) >= 20
    assert len(os.listdir("out")) == len(endings)
    recording = Path("out/door.mp4").read_bytes()
    shutil.copy("out/door-2.mp4", "door.mp4")
    detect("door.mp4", "--draw", "out")
    assert (Path("out/door.mp4").read_bytes(), len(os.listdir("out"))) == (recording, len(endings) + 1)
