"""H2O starts under this machine's Java and trains a small autoencoder.

Usage: python -m scaler.worker.selftest.h2o
"""

from importlib.metadata import version

from scaler.worker.h2o import server, train


def main() -> None:
    with server.connected():
        train.train(train.random_frame(features=8, seed=0), train.ROWS, train.parse([]))
    print(f"ok: h2o {version('h2o')}: started on loopback and trained an autoencoder")


if __name__ == "__main__":
    main()
