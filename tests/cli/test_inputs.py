"""Folders, lists, videos and cameras, Ctrl-C and --truth, seen through `classify`."""

import http.server
import io
import json
import os
import pty
import shutil
import signal
import struct
import subprocess
import threading
import time
from pathlib import Path

import pytest
from PIL import Image
from small_models import assert_refused, colour_classifier, json_lines

COLOURS = ["red", "lime", "blue"]
needs_ffmpeg = pytest.mark.skipif(shutil.which("ffmpeg") is None, reason="needs FFmpeg")


@pytest.fixture(autouse=True)
def files(in_own_folder):
    colour_classifier("m.onnx", metadata={"labels": json.dumps(COLOURS)})


@pytest.fixture
def classify(tenon, device):
    return lambda *inputs, **options: tenon("classify", "m.onnx", "--json", "--device", device, *inputs, **options)


def save(path, colour):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (40, 40), colour).save(path, "PNG")
    return path


def seen(result):
    return [(line["image"], line["top"][0]["label"]) for line in json_lines(result) if "image" in line]


def make_video(path, *options):
    """Nine frames, ten a second, whose colours go round."""
    frames = b"".join(Image.new("RGB", (48, 32), COLOURS[index % 3]).tobytes() for index in range(9))
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "48x32", "-r", "10", "-i", "pipe:0"]
    subprocess.run(["ffmpeg", "-v", "error", *source, *options, f"file:{path}"], input=frames, check=True)
    return path


def test_a_folder_is_walked_by_name(classify):
    expected = [("p/a/z.webp", "lime"), ("p/b.JPG", "red"), ("p/żółw 🐢.png", "blue")]
    for path, colour in [*expected, ("p/.hidden.png", "red"), ("p/._b.JPG", "red"), ("p/notes.txt", "red")]:
        save(path, colour)
    Path("p/a/loop").symlink_to("..")
    result = classify("p/")
    assert seen(result) == expected
    assert "3 frames in" in result.stderr.splitlines()[-1]
    Path("empty").mkdir()
    assert_refused(classify("empty", check=False), "'empty' holds no images")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_list_is_relative_to_itself_or_else_to_here(classify, encoding):
    for path, colour in (("d/é 1.png", "red"), ("é 1.png", "lime"), ("here.png", "blue"), ("d/more/a.png", "lime")):
        save(path, colour)
    Path("d/list.TXT").write_bytes('./é 1.png\r\n\r\n "here.png" \r\nmissing.png\r\nmore\r\n'.encode(encoding))
    result = classify("d/list.TXT", check=False)
    assert seen(result) == [("d/é 1.png", "red"), ("here.png", "blue"), ("d/more/a.png", "lime")]
    assert (result.returncode, "'missing.png'" in result.stderr, "1 failed" in result.stderr) == (1, True, True)


@needs_ffmpeg
def test_video_frames_keep_their_place_and_their_own_times(classify):
    name = make_video("concat:$(touch x); é.MKV", "-vf", "setpts=N*N", "-vsync", "passthrough", "-c:v", "ffv1")
    lines = json_lines(classify(save("a.png", "blue"), name, "a.png"))
    assert [line["top"][0]["label"] for line in lines] == ["blue", *COLOURS * 3, "blue"]
    assert [(line["image"], line["frame"], line["time"]) for line in lines[1:-1]] == [
        (name, index, pytest.approx(index * index / 10)) for index in range(9)
    ]
    assert set(lines[0]) == {"image", "top"}
    assert not Path("x").exists()


@needs_ffmpeg
def test_a_video_is_turned_upright(classify):
    """The crop takes the middle third of the rows, which is the red stripe only once the picture is turned."""
    picture = Image.new("RGB", (96, 32), "blue")
    picture.paste("red", (32, 0, 64, 32))
    picture.save("a.png")
    subprocess.run(["ffmpeg", "-v", "error", "-i", "a.png", "-c:v", "mpeg4", "flat.mp4"], check=True)
    content = Path("flat.mp4").read_bytes()
    matrix = content.index(b"tkhd") + 44
    quarter_turn = struct.pack(">5i", 0, 1 << 16, 0, -1 << 16, 0)
    Path("turned.mp4").write_bytes(content[:matrix] + quarter_turn + content[matrix + 20 :])
    result = classify("flat.mp4", "turned.mp4", "--resize", "96x32")
    assert seen(result) == [("flat.mp4", "blue"), ("turned.mp4", "red")]


@needs_ffmpeg
def test_bad_videos_are_reported_and_the_rest_go_on(classify):
    whole = Path(make_video("whole.mkv", "-c:v", "huffyuv")).read_bytes()
    Path("cut.mkv").write_bytes(whole[: len(whole) * 2 // 3])
    Path("text.mp4").write_text("hello")
    os.mkfifo("pipe.mp4")
    result = classify("cut.mkv", "text.mp4", "missing.mp4", "pipe.mp4", save("a.png", "red"), check=False)
    assert (result.returncode, seen(result)[0], seen(result)[-1]) == (1, ("cut.mkv", "red"), ("a.png", "red"))
    errors = [line for line in result.stderr.splitlines() if "error:" in line]
    for line, words in zip(errors, ["'cut.mkv' is cut", "'text.mp4' is cut", "No such file", "a pipe"], strict=True):
        assert words in line


def test_without_ffmpeg_a_video_names_the_cure(classify):
    Path("a.mp4").write_text("video")
    assert_refused(classify("a.mp4", env={"TENON_FFMPEG": "./none"}, check=False), "'a.mp4' needs FFmpeg")


@pytest.fixture
def camera():
    """Serves Motion JPEG on loopback, in the colour that the path names, until the client leaves."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            frame = io.BytesIO()
            Image.new("RGB", (48, 32), self.path[1:]).save(frame, "JPEG")
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
            self.end_headers()
            head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {frame.tell()}\r\n\r\n".encode()
            try:
                while True:
                    self.wfile.write(head + frame.getvalue() + b"\r\n")
                    time.sleep(0.005)
            except OSError:
                pass

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def interrupt(program, device, inputs, enough):
    """Sends Ctrl-C once the lines printed are `enough`. Gives all the lines, and standard error."""
    command = [program, "classify", "m.onnx", "--json", "--device", device, *inputs]
    direct = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=direct | {"TENON_CACHE_DIR": "cache"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        lines = []
        while not enough(lines):
            lines.append(json.loads(process.stdout.readline() or pytest.fail(process.stderr.read())))
        began = time.monotonic()
        process.send_signal(signal.SIGINT)
        lines += [json.loads(line) for line in process.stdout]
        assert (process.wait(), time.monotonic() - began < 5) == (-signal.SIGINT, True)
        return lines, process.stderr.read()


def test_ctrl_c_leaves_whole_lines(program, device):
    Path("many.txt").write_text(f"{save('a.png', 'red')}\n" * 500_000)
    lines, messages = interrupt(program, device, ["many.txt"], lambda lines: len(lines) == 20)
    assert len(lines) < 500_000
    assert "interrupted after" in messages


@needs_ffmpeg
def test_cameras_run_side_by_side_and_hide_their_passwords(program, device, camera):
    began = time.time()
    inputs = [f"http://user:secret@{camera}/red", f"http://{camera}/blue"]
    lines, messages = interrupt(program, device, inputs, lambda lines: len({line["image"] for line in lines}) == 2)
    for line in lines:
        assert line["image"] == f"http://{camera}/{line['top'][0]['label']}"
        assert began < line["time"] < time.time()
    assert "secret" not in messages
    assert "error" not in messages


def test_a_terminal_gets_a_bar(program):
    ours, theirs = pty.openpty()
    command = [program, "classify", "m.onnx", "--device", "cpu", *[save("a.png", "red")] * 3]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, env={"TERM": "xterm"}, check=True)
    os.close(theirs)
    assert b"] 1/3" in os.read(ours, 10_000)
    os.close(ours)


@pytest.mark.parametrize(
    "text",
    [
        "a 1.png 0\nb.png 2\nc.png 2\n",
        "\ufeffimage,label\r\n\r\nred/a 1.png,red\r\nb,blue\r\n" + '"c.png","blue"\r\n',
        "./v/red/a 1.png\t0\nv/blue/b.png; 2;\n;;\nc.png\tblue",
        None,
    ],
)
def test_truth_gives_top_1_and_top_5(classify, text):
    for path, colour in (("red/a 1", "red"), ("blue/b", "lime"), ("blue/c", "blue")):
        save(f"v/{path}.png", colour)
    Path("truth.csv").write_bytes((text or "").encode())
    result = classify("v", "--top", 1, "--truth", "truth.csv" if text else "v")
    assert json_lines(result)[-1] == {"images": 3, "top1": pytest.approx(2 / 3), "top5": 1}
    result = classify(save("v/other/d.png", "red"), "v", "--truth", "truth.csv" if text else "v", check=False)
    assert_refused(result, "'v/other/d.png'")


def test_folders_that_are_no_labels_count_in_their_order(classify):
    for folder, colour in (("n03", "blue"), ("n01", "red"), ("n02", "blue"), ("n02", "lime")):
        save(f"v/{folder}/{colour}.png", colour)
    assert json_lines(classify("v", "--truth", "v"))[-1] == {"images": 4, "top1": 0.75, "top5": 1}


@pytest.mark.parametrize(
    ("text", "words"), [("a.png 3", "0 to 2"), ("0\n1", "is '1'"), ("a.png 0\na.png 1", "two classes")]
)
def test_truth_that_does_not_fit(classify, text, words):
    Path("truth").write_text(text)
    assert_refused(classify(save("a.png", "red"), "--truth", "truth", check=False), words)
