"""Runs the docs' examples as they are printed. Models that they would fetch are made up here, with random weights."""

import os
import re
import subprocess

import pytest
from doc_pages import DOCS, RELEASED, examples, write_example_files

# test_ray.py and test_plugin_api.py run the first two. The third takes the reader's own spconv model.
NOT_HERE = ("import ray", "tenon.Plugin", "tenon.sparse")
# An example of the released manual that today's still shows runs once.
EXAMPLES = {
    (language, text): f"{page.name}-{index}"
    for page in [RELEASED, *sorted(DOCS.glob("*.md"))]
    for index, (language, text) in enumerate(examples(page))
    if language in ("python", "sh") and not any(words in text for words in NOT_HERE)
}


def make_up_timm(timm, text, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: create(name))


def make_up_transformers(transformers, text, monkeypatch):
    folder = re.search(r'name = "(.*)"', text)[1]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "fine", "dull", "film", ","]
    sizes = {"vocab_size": len(words), "dim": 32, "hidden_dim": 64, "n_layers": 1, "n_heads": 2}
    config = transformers.DistilBertConfig(initializer_range=0.3, **sizes)
    transformers.DistilBertForSequenceClassification(config).save_pretrained(folder)
    transformers.DistilBertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(folder)


def make_up_ultralytics(ultralytics, text, monkeypatch):
    ultralytics.settings.update(sync=False)
    ultralytics.YOLO("yolov8n.yaml").save("yolov8n.pt")


MAKERS = {"timm": make_up_timm, "transformers": make_up_transformers, "ultralytics": make_up_ultralytics}


@pytest.mark.parametrize(("language", "text"), EXAMPLES, ids=EXAMPLES.values())
def test_an_example_runs(language, text, tmp_path, monkeypatch, build_folder, device):
    if '"cuda"' in text and device == "cpu":
        pytest.skip("needs a GPU, named in TENON_TEST_DEVICE")
    offline = {"HF_HUB_OFFLINE": "1", "YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": tmp_path}
    for name, value in offline.items():
        monkeypatch.setenv(name, str(value))
    write_example_files(tmp_path)
    if language == "sh":
        monkeypatch.setenv("PATH", str(build_folder), prepend=os.pathsep)
        subprocess.run(["sh", "-e", "-c", text], check=True)
        return
    for name in re.findall(r"^(?:import|from) (\w+)", text, re.MULTILINE):
        module = __import__(name) if name == "tenon" else pytest.importorskip(name)
        if name in MAKERS:
            MAKERS[name](module, text, monkeypatch)
    exec(compile(text, "example", "exec"), {})
