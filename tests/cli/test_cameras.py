"""Cameras that drop, their passwords, and RTSP."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from cameras import DIRECT, Camera, Watcher
from detectors import columns, fixed_detector, metadata_of
from small_models import assert_refused, colour_classifier, json_lines

pytestmark = pytest.mark.skipif(shutil.which("ffmpeg") is None, reason="needs FFmpeg")
ENDLESS = 1_000_000
PASSWORD = "Zebra@7/Yak#X:Wolf?V 'Quail"


@pytest.fixture(autouse=True)
def files(in_own_folder):
    colour_classifier("m.onnx")
    fixed_detector("d.onnx", columns([[30, 37, 40, 18, 0, 0.9, 0]]), metadata=metadata_of(names=["a", "b", "c"]))


@pytest.fixture
def watch(program):
    return lambda *inputs: Watcher(program, "classify", "m.onnx", "--device", "cpu", *inputs)


@pytest.fixture
def classify(tenon):
    direct = dict.fromkeys(set(os.environ) - set(DIRECT))
    return lambda *inputs: tenon("classify", "m.onnx", "--json", "--device", "cpu", *inputs, env=direct, check=False)


def red_video(frames, *options):
    command = ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "color=red:48x32", "-frames:v", str(frames), *options]
    subprocess.run([*command, "video"], check=True)
    return Path("video").read_bytes()


def assert_hidden(text):
    assert not [word for word in ("Zebra", "Yak", "Wolf", "Quail") if word in text], text


def test_a_dropped_camera_is_opened_again_after_a_growing_wait(watch):
    with Camera(5, 0, ENDLESS) as camera, watch(f"http://{camera.host}/live") as run:
        run.read_until(lambda: "is back" in run.messages)
        run.send_signal(signal.SIGINT)
        run.communicate(timeout=20)
    assert run.returncode == -signal.SIGINT
    dropped, down = (line for line in run.messages.splitlines() if "opening it again" in line)
    assert ("dropped" in dropped, "in 0.5 s" in dropped, "still down" in down, "in 1 s" in down) == (True,) * 4
    assert camera.times[1] - camera.times[0] > 0.5 and camera.times[2] - camera.times[1] > 1
    frames = [line["frame"] for line in run.lines]
    assert frames == sorted(set(frames))


FRAGMENTED = ["-g", "5", "-f", "mp4", "-movflags", "frag_keyframe+empty_moov"]


@pytest.mark.parametrize(
    ("frames", "options", "ending", "connections"),
    [
        (11, ["-r", "1", "-f", "mp4", "-movflags", "faststart"], "size", 1),
        (3, ["-f", "mp4", "-movflags", "faststart"], "size", 2),
        (3, ["-f", "mp4", "-movflags", "faststart"], "chunks", 2),
        (10, FRAGMENTED, "size", 2),
    ],
)
def test_a_recording_behind_an_address_is_not_played_again(classify, frames, options, ending, connections):
    with Camera(1, body=red_video(frames, *options), ending=ending) as camera:
        result = classify(f"http://{camera.host}/download?id=3")
    assert (result.returncode, json_lines(result)[-1]["frame"]) == (0, frames - 1), result.stderr
    assert len(camera.times) == connections


def test_a_short_recording_that_may_be_fetched_only_once_ends(classify):
    with Camera(1, 0, body=red_video(3, "-f", "mp4", "-movflags", "faststart")) as camera:
        result = classify(f"http://{camera.host}/clip.mp4")
    assert (result.returncode, len(json_lines(result))) == (0, 3), result.stderr


@pytest.mark.parametrize(
    ("name", "options", "ending"),
    [
        ("live.flv", ["-f", "flv", "-flvflags", "no_duration_filesize"], "chunks"),
        ("live.ts", ["-f", "mpegts"], "closing"),
        ("live.mp4", FRAGMENTED, "closing"),
        ("live", FRAGMENTED, "closing"),
        ("live.mp4", FRAGMENTED, "chunks"),
        ("live", FRAGMENTED, "chunks"),
    ],
)
def test_a_stream_with_no_size_is_a_camera_whatever_its_name(watch, name, options, ending):
    with Camera(1, body=red_video(10, *options), ending=ending) as camera, watch(f"http://{camera.host}/{name}") as run:
        run.read_until(lambda: "is back" in run.messages and run.lines[-1]["frame"] >= 10)
    assert "dropped" in run.messages
    # The frames of one fragment can arrive within a microsecond.
    frames, times = ([line[key] for line in run.lines] for key in ("frame", "time"))
    assert frames == sorted(set(frames))
    assert times == sorted(times) and times[0] < times[-1]


def test_a_fragmented_stream_that_ends_cleanly_just_past_its_stated_length_is_a_camera(watch):
    body = red_video(50, *FRAGMENTED)
    with Camera(1, body=body, ending="chunks") as camera, watch(f"http://{camera.host}/live.mp4") as run:
        run.read_until(lambda: "is back" in run.messages)


@pytest.mark.parametrize(("name", "container"), [("clip.ts", "mpegts"), ("clip.h264", "h264")])
def test_a_file_with_a_size_and_no_length_is_read_once(classify, name, container):
    with Camera(1, body=red_video(10, "-f", container)) as camera:
        result = classify(f"http://{camera.host}/{name}")
    assert (result.returncode, [line["frame"] for line in json_lines(result)]) == (0, list(range(10))), result.stderr


def test_what_was_drawn_from_an_address_is_never_replaced(tenon):
    direct = dict.fromkeys(set(os.environ) - set(DIRECT))
    with Camera(1, body=red_video(3, "-f", "mp4", "-movflags", "faststart")) as camera:
        address = f"http://{camera.host}/live.mp4"
        for source in (address, address, shutil.copy("video", "live.mp4")):
            tenon("detect", "d.onnx", source, "--draw", "out", "--device", "cpu", env=direct)
    assert sorted(os.listdir("out")) == ["live-2.mp4", "live-3.mp4", "live.mp4"]


@pytest.mark.parametrize("scheme", ["http", "RTSP"])
def test_an_unescaped_password_reaches_the_camera_and_nothing_else(watch, scheme):
    body = red_video(1, "-f", "h264") if scheme == "RTSP" else b""
    with Camera(ENDLESS, login=f"admin:{PASSWORD}", body=body) as camera:
        Path("cameras.txt").write_text(f"{scheme}://admin:{PASSWORD}@{camera.host}/live?channel=2&pwd=Zebra#Yak\n")
        with watch("cameras.txt") as run:
            run.read_until(lambda: run.lines)
            (commands,) = (Path(f"/proc/{child}/cmdline").read_text() for child in run.children())
    assert (run.lines[0]["image"], run.lines[0]["top"][0]["class"]) == (f"{scheme}://{camera.host}/live?channel=2", 0)
    assert "pwd=Zebra%23Yak" in camera.requests[-1]
    assert_hidden(commands + run.messages)
    transports = [request for request in camera.requests if request.startswith("SETUP")]
    assert ["RTP/AVP/TCP" in request for request in transports] == ([True] if scheme == "RTSP" else [])


def test_rtsp_goes_over_udp_when_asked(classify):
    with Camera(1) as camera:
        assert_refused(classify(f"rtsp+udp://{camera.host}/live"), "cannot read")
    assert ["RTP/AVP/UDP" in request for request in camera.requests if request.startswith("SETUP")] == [True]


def test_an_old_ffmpeg_neither_shows_a_password_nor_turns_to_udp(tenon):
    Path("old").mkdir()
    Path("old/ffmpeg").write_text('#!/bin/sh\necho "$@" >>calls\necho "ffmpeg"\necho "libavformat    58. 76.100"\n')
    Path("old/ffmpeg").chmod(0o755)
    Path("cameras.txt").write_text(f"rtsp://admin:{PASSWORD}@127.0.0.1/live\n")
    result = tenon(
        "classify", "m.onnx", "cameras.txt", "--device=cpu", env={"PATH": Path("old").resolve()}, check=False
    )
    assert_refused(result, "Install FFmpeg 5 or newer")
    assert_hidden(result.stderr + Path("calls").read_text())


def test_no_message_about_a_wrong_address_holds_its_password(classify):
    with Camera(1, login="admin:other") as camera:
        forms = ["http://{}@{}/a", "rtsp://{}@{}/a", "http://{}@{}/a.mp4", "rtps://{}@{}/a", "rtsp:/{}@{}/a"]
        forms += ["rtsp//{}@{}/a.mp4", "{}@{}/a.txt", "# rtsp://{}@{}/a", "http://{1}/a?pwd={0}", "{1}/a?pwd={0}"]
        addresses = [form.format(f"admin:{PASSWORD}", camera.host) for form in forms]
        Path("cameras.txt").write_text("\n".join(addresses))
        result = classify("cameras.txt")
    assert result.stderr.count("tenon: error") == result.stderr.count(f"{camera.host}/a") == len(forms), result.stderr
    assert (result.stderr.count("401"), result.stderr.count("neither a file nor an address")) >= (4, 6)
    assert_hidden(result.stderr)


@pytest.mark.parametrize(
    "words",
    [
        ["{}"],
        ["classify", "{}", "a.png"],
        ["inspect", "m.onnx", "{}"],
        ["run", "m.onnx", "--input", "x={}", "--device=cpu"],
        ["classify", "m.onnx", "a.png", "--truth", "cameras.txt", "--device=cpu"],
        ["detect", "d.onnx", "a.png", "--draw", "{}", "--device=cpu"],
    ],
)
def test_an_address_in_the_wrong_place_is_not_repeated(tenon, words):
    Path("cameras.txt").write_text(f"rtsp://admin:{PASSWORD}@127.0.0.1/a\n")
    result = tenon(*(word.format(f"rtsp://admin:{PASSWORD}@127.0.0.1/a") for word in words), check=False)
    assert result.returncode != 0 and "rtsp://127.0.0.1/a" in result.stderr
    assert_hidden(result.stderr + str(list(Path().rglob("*"))))
