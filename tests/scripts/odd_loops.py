"""Loops in which the examples are not simply the model's rows. Usage: odd_loops.py NAME [FILE]

Each update takes 0.05 s unless its function says otherwise.
"""

import copy
import itertools
import pickle
import random
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

due = time.perf_counter()


def pace(seconds=0.05):
    global due
    time.sleep(max(due + seconds - time.perf_counter(), 0))
    due = time.perf_counter()


def train(model, loss_of, batches=None, optimizer=None, accumulate=1):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.01)
    for index, batch in enumerate(itertools.repeat(None) if batches is None else batches, 1):
        loss_of(batch).square().mean().backward()
        if index % accumulate == 0:
            optimizer.step()
            optimizer.zero_grad()
            pace()


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(9, 4)

    def forward(self, ids, attn_mask=None):
        return self.words(ids)


def prompt_tuning():
    model, prompt = nn.Linear(4, 1), nn.Parameter(torch.ones(4))
    train(model, lambda _: model(torch.randn(8, 4) + prompt), accumulate=4)


def causal_mask():
    model = Text()
    train(model, lambda _: model(torch.randint(9, (8, 8)), torch.ones(8, 8).tril()))


def masks_on_a_gpu():
    model, ids = Text().cuda(), torch.randint(9, (3, 8)).cuda()
    mask = (torch.arange(8) >= torch.tensor([[0], [2], [6]])).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    for step in itertools.count():
        torch.cuda.set_sync_debug_mode("error" if step else "default")
        model(ids, mask).sum().backward()
        optimizer.step()
        pace()


def time_first():
    class Recurrent(Text):
        def forward(self, ids):
            return self.rnn(self.words(ids))[0]

    model = Recurrent()
    model.rnn = nn.LSTM(4, 4)
    train(model, lambda _: model(torch.randint(9, (35, 20))))


def optimizer_subclass():
    class Mine(torch.optim.SGD):
        def step(self):
            super().step()

    model = nn.Linear(4, 1)
    torch.optim.SGD(model.parameters())
    train(model, lambda _: model(torch.randn(8, 4)), optimizer=Mine(model.parameters()))


def joined_views():
    model = nn.Linear(4, 1)
    train(model, lambda x: model(torch.cat([x, -x])), DataLoader(torch.randn(8000, 4), 8))


def text_twice():
    model = nn.Embedding(9, 4)
    train(model, lambda ids: model(ids) + model(ids), DataLoader(torch.randint(9, (8000, 5)), 8))


def square_batches():
    """An epoch is a batch of 8 and one of 2, and each example is 8 positions long."""
    model, epoch = nn.Linear(4, 1), DataLoader(torch.randn(10, 8, 4), 8)
    train(model, model, itertools.chain.from_iterable(itertools.repeat(epoch)))


def first_guess():
    model, chance = nn.Linear(4, 1), random.Random(0)

    def loss_of(_):
        x = torch.randn(8, 4)
        if chance.random() < 0.5:
            with torch.no_grad():
                model(x)
        return model(x)

    train(model, loss_of)


def clients():
    models = [nn.Linear(4, 1) for _ in range(3)]
    for model in itertools.cycle(models):
        train(model, model, torch.randn(2, 8, 4))


def online_probe():
    encoder, probe = nn.Linear(4, 4), nn.Linear(4, 1)
    optimizers = [torch.optim.SGD(each.parameters()) for each in (encoder, probe)]
    while True:
        features = encoder(torch.randn(8, 4))
        features.mean().backward()
        optimizers[0].step()
        probe(features.detach()).mean().backward()
        optimizers[1].step()
        pace()


def lists_of_images():
    class Detector(nn.Conv2d):
        def forward(self, images):
            return super().forward(torch.stack(images))

    model = Detector(3, 1, 1)
    pairs = [(image, 0) for image in torch.randn(8000, 3, 2, 2)]
    loader = DataLoader(pairs, 8, collate_fn=lambda batch: tuple(zip(*batch, strict=True)))
    train(model, lambda batch: model(batch[0]), loader)


def critic_steps():
    generator, critic = nn.Linear(2, 4), nn.Linear(4, 1)
    for_generator, for_critic = (torch.optim.SGD(each.parameters()) for each in (generator, critic))
    for index, real in enumerate(DataLoader(torch.randn(8000, 4), 8)):
        (critic(generator(torch.randn(8, 2)).detach()) - critic(real)).mean().backward()
        for_critic.step()
        if index % 3 == 0:
            critic(generator(torch.randn(8, 2))).mean().backward()
            for_generator.step()
        pace()


def short_epochs():
    """Four workers take 0.4 s for an epoch of four batches, and then there is an evaluation."""

    class Slow(list):
        def __getitem__(self, index):
            time.sleep(0.05)
            return torch.randn(4)

    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters())
    while True:
        for x in DataLoader(Slow(range(32)), 8, num_workers=4):
            model(x).mean().backward()
            optimizer.step()
        with torch.no_grad():
            model(torch.randn(3, 4))


class SlowStart(torch.utils.data.IterableDataset):
    def __init__(self, batches, seconds):
        self.batches, self.seconds = batches, seconds

    def __len__(self):
        return 8 * self.batches

    def __iter__(self):
        time.sleep(self.seconds)
        return iter(torch.randn(len(self), 4))


def endless(loader):
    while True:
        yield from loader


def two_loaders():
    """Their epochs are 20 and 80 batches, and take 0.4 and 0.8 s to start."""
    short, long = DataLoader(SlowStart(20, 0.4), 8), DataLoader(SlowStart(80, 0.8), 8)
    epoch = {
        "zipped": lambda: zip(short, long, strict=False),
        "apart": lambda: ((next(each), batch) for each in [endless(short)] for batch in long),
        "cycled": lambda: zip(itertools.cycle(short), long, strict=False),
        "only_cycled": lambda: ((batch, batch) for batch in itertools.cycle(short)),
    }[sys.argv[2]]
    model = nn.Linear(4, 1)
    pairs = (pair for _ in itertools.count() for pair in epoch())
    train(model, lambda pair: time.sleep(0.05) or model(torch.cat(pair)), pairs)


def saves_in_a_thread():
    class Slow:
        def __reduce__(self):
            time.sleep(3)
            return int, ()

    def save(state):
        with Path(sys.argv[2]).open("wb") as file:
            pickle.dump([state, Slow()], file)

    model = nn.Linear(4, 1)
    train(model, model, torch.randn(5, 8, 4))
    threading.Thread(target=save, args=[copy.deepcopy(model.state_dict())]).start()
    train(model, lambda _: model(torch.randn(8, 4)))


def saves_in_a_process():
    model = nn.Linear(4, 1)
    ProcessPoolExecutor(1).submit(torch.save, [1], sys.argv[2]).result()
    train(model, lambda _: model(torch.randn(8, 4)))


globals()[sys.argv[1]]()
