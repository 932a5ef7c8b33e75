"""A small batching LLM server that can be profiled while it runs.

    python examples/serve_llm.py --port 8000
    curl localhost:8000/generate -d '{"prompt": "The capital of France is", "max_tokens": 8}'
    tracelamp capture http://localhost:8000 --by-stage --steps 2

It needs transformers, starlette and uvicorn.
"""

import argparse
import asyncio
import queue
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field

import torch
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import tracelamp
from tracelamp.serving import control_app

LARGEST_BATCH = 8
MOST_TOKENS = 128


@dataclass
class Work:
    prompt: str
    max_tokens: int
    answer: Future = field(default_factory=Future)


class Engine:
    def __init__(self, name, recorder):
        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
        self.recorder = recorder
        self.waiting = queue.Queue()

    def run(self):
        while True:
            batch = [self.waiting.get()]
            while len(batch) < LARGEST_BATCH and not self.waiting.empty():
                batch.append(self.waiting.get())
            for work, tokens in zip(batch, self.generate(batch), strict=True):
                work.answer.set_result(self.tokenizer.decode(tokens[: work.max_tokens]))

    @torch.inference_mode()
    def generate(self, batch):
        prompts = [work.prompt for work in batch]
        encoded = self.tokenizer(
            prompts, return_tensors="pt", padding=True, truncation=True, max_length=MOST_TOKENS
        )
        tokens, mask, cache, chosen = encoded.input_ids, encoded.attention_mask, DynamicCache(), []
        for _ in range(max(work.max_tokens for work in batch)):
            with self.recorder.step(
                "decode" if chosen else "prefill", batch_size=len(batch), tokens=tokens.numel()
            ):
                positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
                output = self.model(
                    tokens, attention_mask=mask, position_ids=positions, cache=cache, logits_to_keep=1
                )
                tokens = output.logits.argmax(-1)
                mask = torch.cat([mask, torch.ones_like(tokens)], 1)
                chosen.append(tokens)
        return torch.cat(chosen, 1).tolist()

    async def answer(self, request):
        try:
            body = await request.json()
            work = Work(body["prompt"], body.get("max_tokens", 16))
            if not (
                isinstance(work.prompt, str) and work.prompt and work.max_tokens in range(1, MOST_TOKENS + 1)
            ):
                raise ValueError
        except (ValueError, KeyError, TypeError):
            return JSONResponse({"error": f"Send a prompt, and max_tokens from 1 to {MOST_TOKENS}."}, 400)
        work.max_tokens = int(work.max_tokens)
        self.waiting.put(work)
        return JSONResponse({"text": await asyncio.wrap_future(work.answer)})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--run-folder", default=time.strftime("tracelamp-runs/server-%Y%m%d-%H%M%S"))
    arguments = parser.parse_args()

    with tracelamp.profile(arguments.run_folder, standby=True) as recorder:
        engine = Engine(arguments.model, recorder)
        routes = [Route("/generate", engine.answer, methods=["POST"]), Mount("/", control_app(recorder))]
        config = uvicorn.Config(Starlette(routes=routes), "127.0.0.1", arguments.port, log_level="warning")
        # The model keeps the main thread, where a window can stay open from one step to the next.
        threading.Thread(target=uvicorn.Server(config).run, daemon=True).start()
        engine.run()


if __name__ == "__main__":
    main()
