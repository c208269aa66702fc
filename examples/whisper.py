"""Speech to text with Whisper: python examples/whisper.py CLIP.wav

It exports the encoder, and a decoder that takes a cache of its keys and values. One engine reads the prompt and then
each token, and on a GPU the cache never leaves it. The clip is up to 30 seconds of English, as a 16 kHz mono WAV file.
"""

import argparse
import tempfile
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tenon
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import WhisperForConditionalGeneration, WhisperProcessor

RATE = 16000
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
Network = Callable[[dict[str, Any]], dict[str, Any]]


def by_head(x: Tensor, attention: Any) -> Tensor:
    return x.unflatten(-1, (attention.num_heads, attention.head_dim)).transpose(1, 2)


def attend(attention: Any, x: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
    heads = functional.scaled_dot_product_attention(by_head(attention.q_proj(x), attention), keys, values, mask)
    return attention.out_proj(heads.transpose(1, 2).flatten(2))


class Encoder(nn.Module):
    """Gives each layer of the decoder its keys and values of the clip, which serve every token."""

    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.model = whisper.model

    def forward(self, features: Tensor) -> list[Tensor]:
        clip = self.model.encoder(features)[0]
        attentions = [layer.encoder_attn for layer in self.model.decoder.layers]
        return [by_head(project(clip), one) for one in attentions for project in (one.k_proj, one.v_proj)]


class Decoder(nn.Module):
    """From new tokens, the clip and the cache to the next token's scores and the longer cache."""

    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.decoder, self.scores = whisper.model.decoder, whisper.proj_out

    def forward(self, tokens: Tensor, *kept: Tensor) -> list[Tensor]:
        clip, past = kept[: len(kept) // 2], kept[len(kept) // 2 :]
        places = torch.arange(tokens.shape[1]) + past[0].shape[2]
        is_seen = torch.arange(past[0].shape[2] + tokens.shape[1]) <= places[:, None]
        x = self.decoder.embed_tokens(tokens) + self.decoder.embed_positions.weight[places]
        present = []
        for i, layer in enumerate(self.decoder.layers):
            own, h = layer.self_attn, layer.self_attn_layer_norm(x)
            keys = torch.cat([past[2 * i], by_head(own.k_proj(h), own)], 2)
            values = torch.cat([past[2 * i + 1], by_head(own.v_proj(h), own)], 2)
            present += [keys, values]
            x = x + attend(own, h, keys, values, is_seen)
            x = x + attend(layer.encoder_attn, layer.encoder_attn_layer_norm(x), clip[2 * i], clip[2 * i + 1])
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        return [self.scores(self.decoder.layer_norm(x[:, -1])), *present]


def export(whisper: Any, features: Tensor, folder: Path) -> None:
    clip, past, present = (
        [f"{name}_{i}" for i in range(2 * whisper.config.decoder_layers)] for name in ("clip", "past", "present")
    )
    settings: dict[str, Any] = {"opset_version": 17, "dynamo": False}
    encoder = Encoder(whisper).eval()
    with torch.no_grad():
        kept = encoder(features)
        torch.onnx.export(
            encoder, (features,), folder / "encoder.onnx", input_names=["features"], output_names=clip, **settings
        )
        torch.onnx.export(
            Decoder(whisper).eval(),
            (torch.zeros(1, 3, dtype=torch.int64), *kept, *(x[:, :, :2].clone() for x in kept)),
            folder / "decoder.onnx",
            input_names=["tokens", *clip, *past],
            output_names=["scores", *present],
            dynamic_axes={"tokens": {1: "fresh"}} | {name: {2: "past"} for name in past},
            **settings,
        )


def transcribe(encoder: Network, decoder: Network, features: Any, prompt: list[int], end: int, most: int) -> list[int]:
    """Takes the likeliest token each time. The arrays are NumPy's, or PyTorch's on the GPU."""
    clip = encoder({"features": features})
    past = {name.replace("clip", "past"): array[:, :, :0] for name, array in clip.items()}
    tokens: list[int] = []
    fresh = prompt
    while len(prompt) + len(tokens) < most and fresh != [end]:
        outputs = decoder({"tokens": np.array([fresh])} | clip | past)
        past = {name: outputs[name.replace("past", "present")] for name in past}
        fresh = [int(outputs["scores"].argmax())]
        tokens += fresh
    return tokens


def read_clip(path: Path) -> np.ndarray:
    with wave.open(str(path)) as file:
        if (file.getframerate(), file.getnchannels(), file.getsampwidth()) != (RATE, 1, 2):
            raise SystemExit(f"{path} must be 16-bit mono at 16 kHz: ffmpeg -i {path} -ar {RATE} -ac 1 clip.wav")
        if file.getnframes() > 30 * RATE:
            raise SystemExit(f"{path} is longer than the 30 seconds that Whisper hears at once. Cut it")
        return np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(32768)


def in_onnx_runtime(path: Path) -> Network:
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--model", default="openai/whisper-tiny", help="a name on the model hub, or a folder")
    parser.add_argument("--compare", action="store_true", help="fail unless ONNX Runtime gives the same tokens")
    options = parser.parse_args()
    processor = WhisperProcessor.from_pretrained(options.model)
    features = processor(read_clip(options.clip), sampling_rate=RATE, return_tensors="pt").input_features
    whisper = WhisperForConditionalGeneration.from_pretrained(options.model, attn_implementation="eager")
    words, most = processor.tokenizer, whisper.config.max_target_positions
    task = words.convert_tokens_to_ids(PROMPT), words.eos_token_id, most

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        export(whisper, features, folder)
        encoder = tenon.load(folder / "encoder.onnx", precision="fp16")
        ranges = {"fresh": (1, 1, 16), "past": (0, 32, most - 1)}
        decoder = tenon.load(folder / "decoder.onnx", precision="fp16", shapes=ranges)
        tokens = transcribe(encoder, decoder, features.to(encoder.device), *task)
        print(words.decode(tokens, skip_special_tokens=True).strip())
        if options.compare:
            networks = in_onnx_runtime(folder / "encoder.onnx"), in_onnx_runtime(folder / "decoder.onnx")
            expected = transcribe(*networks, features.numpy(), *task)
            if tokens != expected:
                raise SystemExit(f"ONNX Runtime hears otherwise: {words.decode(expected, skip_special_tokens=True)}")
            print(f"ONNX Runtime gives the same {len(tokens)} tokens.")


if __name__ == "__main__":
    main()
