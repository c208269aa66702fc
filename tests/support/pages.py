"""Explorer pages: their data, and what they do in headless Chromium."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

# No name resolves, so the browser reaches nothing but the file.
FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-crash-reporter", "--no-first-run", "--disable-dev-shm-usage"]
FLAGS += ["--headless", "--no-sandbox", "--disable-gpu", "--window-size=1400,900"]
PROLOGUE = "<script>const faults = []; addEventListener('error', (event) => faults.push(event.message));</script>"
EPILOGUE = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const click = (element) => element.dispatchEvent(new MouseEvent("click", {bubbles: true}));
const result = (() => { %s })();
document.body.replaceChildren(html("output", {}, JSON.stringify({result, faults})));
</script>"""


def data_of(page):
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', Path(page).read_text(encoding="utf-8"))[1])


def in_browser(page, script, *flags):
    """What the body of a JavaScript function returns once the page has loaded. Any error in the page fails the test."""
    browser = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium")
    copy = Path(page).resolve().with_name("driven.html")
    text = Path(page).read_text(encoding="utf-8").replace("<title>", PROLOGUE + "<title>", 1)
    copy.write_text(text + EPILOGUE % script, encoding="utf-8")
    command = [browser, *FLAGS, *flags, f"--user-data-dir={copy.parent / 'browser'}", "--dump-dom", copy.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    output = re.search(r"<body><output>(.*)</output>", dom, re.DOTALL)
    assert output, "the script threw"
    answer = json.loads(html.unescape(output[1]))
    assert answer["faults"] == []
    return answer["result"]


def timed_in_browser(page, script):
    """Also the seconds that the page's thread had then run for, which other work on the machine does not add to."""
    trace = Path(page).resolve().with_name("browser_trace.json")
    tracing = ["--trace-startup=-*,blink.user_timing", "--trace-startup-duration=0", "--trace-startup-format=json"]
    marked = f'try {{ {script} }} finally {{ performance.mark("ended"); }}'
    result = in_browser(page, marked, *tracing, f"--trace-startup-file={trace}")
    (mark,) = [event for event in json.loads(trace.read_bytes())["traceEvents"] if event["name"] == "ended"]
    return result, mark["tts"] / 1e6
