"""Takes the pretrained SmolLM2 from JAX to one ONNX file, and generates XLA's tokens with it."""

import argparse
import sys
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import transformers
from llama import SMOLLM2, Llama

import hlo2graph


def by_onnx(path: Path, model: Llama, prompt: list[int], count: int) -> list[int]:
    """The same file reads the whole prompt, and then one token at a time."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    tokens, new, past = [], prompt, model.empty_past()
    for _ in range(count):
        inputs = [np.array([new], np.int32), *past]
        logits, *past = session.run(None, dict(zip(names, inputs, strict=True)))
        new = [int(logits.argmax())]
        tokens += new
    return tokens


def by_xla(model: Llama, prompt: list[int], count: int) -> list[int]:
    """XLA compiles anew for each shape, so it reads the whole text each time, with room to grow."""
    text = np.array([prompt + [0] * count], np.int32)
    step, weights = jax.jit(model.step), jax.device_put(model.weights)
    for at in range(len(prompt), text.size):
        text[0, at] = step(weights, text.copy(), model.empty_past(), at - 1)[0].argmax()
    return list(map(int, text[0, len(prompt) :]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompt", default="What is the capital of France?")
    parser.add_argument("--tokens", type=int, default=8, help="how many to generate")
    parser.add_argument("--runtime", choices=["onnxruntime"], help="tune the file for it")
    parser.add_argument("--folder", type=Path, default=Path("build", "smollm2"))
    args = parser.parse_args()

    model, tokenizer = Llama(), transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    chat = [{"role": "user", "content": args.prompt}]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    prompt = tokenizer.encode(text)

    args.folder.mkdir(parents=True, exist_ok=True)
    hlo2graph.convert(model.load(), path := args.folder / "model.onnx", runtime=args.runtime)
    got, want = by_onnx(path, model, prompt, args.tokens), by_xla(model, prompt, args.tokens)
    print(f"XLA:  {tokenizer.decode(want)!r}\nONNX: {tokenizer.decode(got)!r}")
    print(f"the tokens {'are the same' if got == want else 'differ'}")
    return 0 if got == want else 1


if __name__ == "__main__":
    sys.exit(main())
