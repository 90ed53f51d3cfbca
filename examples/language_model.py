"""A Hugging Face model with padded dict batches, in tokens/sec. Needs `transformers`."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

WORDS, LENGTH = 8192, 128


def model(layers=2, width=128):
    shape = {"n_layer": layers, "n_embd": width, "n_head": 4, "n_positions": LENGTH}
    return GPT2LMHeadModel(GPT2Config(vocab_size=WORDS, bos_token_id=0, eos_token_id=0, **shape))


def batch(batch_size):
    tokens = torch.randint(WORDS, (batch_size, LENGTH))
    lengths = torch.randint(LENGTH // 2, LENGTH + 1, (batch_size, 1))
    is_real = torch.arange(LENGTH) < lengths
    labels = tokens.masked_fill(~is_real, -100)
    return {"input_ids": tokens, "attention_mask": is_real.long(), "labels": labels}


def tokens(batch):
    return batch["attention_mask"].sum()
