"""Trains `model=autoencoder` in H2O, one example at a time, and prints the throughput."""

import argparse
import math
import random
from collections.abc import Sequence
from typing import Any

from scaler.worker.h2o import server

FEATURES = 300
HIDDEN = [200, 100, 200]
ROWS = 100  # visited again and again, like the frameworks' synthetic batch
# Java compiles the hot loops as they run, and is at full speed after about 1,000 examples.
WARMUP_ROUNDS = (1000, 1000)


def random_frame(features: int, seed: int) -> Any:
    import h2o

    generator = random.Random(seed)
    rows = [[generator.gauss() for _ in range(features)] for _ in range(ROWS)]
    return h2o.H2OFrame(rows, header=-1)


def train(frame: Any, examples: float, settings: argparse.Namespace) -> float:
    """Train a new model on `examples` or more. Returns examples per second."""
    from h2o.estimators import H2ODeepLearningEstimator

    epochs = math.ceil(examples / ROWS)
    model = H2ODeepLearningEstimator(
        autoencoder=True,
        hidden=HIDDEN,
        activation="Tanh",
        loss="Quadratic",
        l1=settings.l1,
        l2=2 * settings.l2,  # H2O's penalty is half of l2 * sum(w²)
        adaptive_rate=True,  # Adadelta
        rho=settings.rho,
        epsilon=settings.eps,
        mini_batch_size=1,
        seed=settings.seed,
        epochs=epochs,
        # One uninterrupted pass, and no more work around it than H2O insists on.
        train_samples_per_iteration=epochs * ROWS,
        stopping_rounds=0,
        overwrite_with_best_model=False,
        variable_importances=False,
    )
    model.train(training_frame=frame)

    history = model._model_json["output"]["scoring_history"]
    last = dict(zip(history.col_header, history.cell_values[-1], strict=True))
    if not math.isfinite(float(last["training_mse"])):
        raise SystemExit(f"the loss is {last['training_mse']}")
    if last["samples"] < epochs * ROWS:
        raise SystemExit(f"H2O stopped after {last['samples']:g} of {epochs * ROWS} examples")
    # H2O's own clock, which leaves out its set-up and scoring. It reads "333 obs/sec".
    return float(last["training_speed"].split()[0])


def parse(argv: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    # Settings with one choice are here so that H2O cannot run under another setting's name.
    parser.add_argument("--loss", choices=["mse"], default="mse")
    parser.add_argument("--optimizer", choices=["adadelta"], default="adadelta")
    parser.add_argument("--lr", type=float, choices=[1.0], default=1.0)
    parser.add_argument("--weight-decay", type=float, choices=[0.0], default=0.0)
    parser.add_argument("--l1", type=float, default=0.001)
    parser.add_argument("--l2", type=float, default=0.001)
    parser.add_argument("--rho", type=float, default=0.9)
    parser.add_argument("--eps", type=float, default=1e-10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--min-window-s", type=float, default=0.0)
    return parser.parse_args(argv)


def main() -> None:
    settings = parse()
    with server.connected():
        frame = random_frame(FEATURES, settings.seed)
        speed = max(train(frame, examples, settings) for examples in WARMUP_ROUNDS)
        examples = max(settings.steps, speed * settings.min_window_s)
        print(f"examples/sec: {train(frame, examples, settings):g}")


if __name__ == "__main__":
    main()
