"""Serves an encoder with FastAPI. The mistake: a cache with no limit, for queries that never recur."""

import functools
import os

import pace
import torch
from fastapi import FastAPI

MISTAKE = "MISTAKE" in os.environ

torch.manual_seed(0)
embedding = torch.nn.Embedding(256, 128)
encoder = torch.nn.TransformerEncoderLayer(128, 4, batch_first=True).eval()
app = FastAPI()


@functools.lru_cache(maxsize=None if MISTAKE else 32)
def encode(text):
    tokens = torch.tensor([list(text.encode().ljust(64))])
    with torch.inference_mode():
        return encoder(embedding(tokens))  # allocates


@app.get("/score")
def score(text: str):
    pace.step()
    return {"score": encode(text)[0, :, 0].mean().item()}
