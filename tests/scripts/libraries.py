"""Training through the usual libraries. Usage: libraries.py LIBRARY FOLDER [DEVICES]

A batch is 8 examples on each device, and an update is two batches and takes 0.2 s. Where the
examples are text, each has 16 positions and 6 tokens.
"""

import os
import sys
import time

LIBRARY, FOLDER = sys.argv[1:3]
due = 0.0


def pace(*_, **__):
    """Let 0.1 s pass from one call to the next, however long the real work takes."""
    global due
    time.sleep(max(due - time.perf_counter(), 0))
    due = time.perf_counter() + 0.1


def language_model():
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=99, hidden_size=16, intermediate_size=32, num_hidden_layers=1,
        num_attention_heads=2,
    )  # fmt: skip
    model = transformers.LlamaForCausalLM(config)
    model.model.register_forward_pre_hook(pace)
    return model


def trainer_options():
    return {
        "output_dir": FOLDER, "per_device_train_batch_size": 8, "gradient_accumulation_steps": 2,
        "use_cpu": True, "report_to": [],
    }  # fmt: skip


def with_trainer():
    import torch
    import transformers

    mask = (torch.arange(16) < 6).long()
    ids = torch.randint(1, 99, (4000, 16))
    data = [{"input_ids": row, "attention_mask": mask, "labels": row} for row in ids]
    options = trainer_options() | {"save_steps": 4}
    if "logs" in sys.argv:
        options |= {"include_num_input_tokens_seen": "all", "logging_steps": 2, "max_steps": 12}
    arguments = transformers.TrainingArguments(**options)
    transformers.Trainer(language_model(), arguments, train_dataset=data).train()


def with_trl():
    import datasets
    import peft
    import tokenizers
    import transformers
    import trl

    words = tokenizers.models.WordLevel({f"w{index}": index for index in range(99)}, "w1")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="w0", eos_token="w2"
    )
    data = datasets.Dataset.from_dict({"input_ids": [[3, 4, 5, 6, 7, 8]] * 4000})
    arguments = trl.SFTConfig(**trainer_options(), bf16=False, pad_to_multiple_of=16)
    lora = peft.LoraConfig(target_modules=["q_proj"], task_type="CAUSAL_LM")
    trl.SFTTrainer(
        language_model(),
        arguments,
        train_dataset=data,
        processing_class=tokenizer,
        peft_config=lora,
    ).train()


def with_lightning(data=None, **options):
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.encoder, self.head = torch.nn.Linear(16, 64), torch.nn.Linear(64, 1)

        def training_step(self, batch):
            pace()
            return self.head(self.encoder(batch)).square().mean()

        def validation_step(self, batch):
            time.sleep(0.3)
            self.encoder(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    data = torch.utils.data.DataLoader(torch.randn(4000, 16) if data is None else data, 8)
    held_out = torch.utils.data.DataLoader(torch.randn(8, 16), 8)
    trainer = lightning.Trainer(
        accelerator="cpu", devices=int(sys.argv[3]), strategy="ddp", accumulate_grad_batches=2,
        val_check_interval=8, default_root_dir=FOLDER, max_epochs=9, **options,
    )  # fmt: skip
    trainer.fit(Model(), data, held_out)


def with_short_epochs():
    """Lightning leaves each epoch after 20 updates, and the next takes a second to start."""
    import torch

    class Rows(list):
        def __getitem__(self, index):
            time.sleep(index == 0)
            return torch.randn(16)

    with_lightning(Rows(range(1_000_000)), limit_train_batches=40, use_distributed_sampler=False)


def with_accelerate():
    import accelerate
    import torch

    accelerator = accelerate.Accelerator(
        cpu=not torch.cuda.is_available(), gradient_accumulation_steps=2, mixed_precision="bf16"
    )
    model = torch.nn.Sequential(torch.nn.Linear(16, 1))
    data = torch.utils.data.DataLoader(torch.randn(4000, 16), 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    model, optimizer, data = accelerator.prepare(model, optimizer, data)
    for batch in data:
        pace()
        with accelerator.accumulate(model):
            accelerator.backward(model(batch).square().mean())
            optimizer.step()
            optimizer.zero_grad()


def with_deepspeed():
    import deepspeed
    import torch

    config = {
        "train_micro_batch_size_per_gpu": 8,
        "gradient_accumulation_steps": 2,
        "zero_optimization": {"stage": int(sys.argv[3]), "sub_group_size": 100},
    }
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Linear(32, 4))
    optimizer = torch.optim.AdamW(model.parameters())
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    while True:
        pace()
        engine.backward(engine(torch.randn(8, 16, device=engine.device)).square().mean())
        engine.step()


def with_keras():
    os.environ["KERAS_BACKEND"] = sys.argv[3]
    import keras
    import numpy as np

    model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(4)])
    model.compile(keras.optimizers.SGD(gradient_accumulation_steps=2), "mse")
    x, y = np.zeros((64, 16), "float32"), np.zeros((64, 4), "float32")
    data = {"x": x, "y": y, "batch_size": 8}
    if "generator" in sys.argv:
        data = {"x": ((x[:8], y[:8]) for _ in range(10**6)), "steps_per_epoch": 8}
    callback = keras.callbacks.LambdaCallback(
        on_train_batch_begin=pace, on_test_begin=lambda _: time.sleep(0.3)
    )
    model.fit(**data, epochs=999, validation_data=(x, y), callbacks=[callback], verbose=0)


globals()[f"with_{LIBRARY}"]()
