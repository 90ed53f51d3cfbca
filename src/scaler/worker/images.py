"""The files of `data=imagefolder`, listed in the same way for every framework."""

from pathlib import Path

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp")
# ImageNet's channel statistics, for pixels in [0, 1].
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


def list_images(root: str) -> list[tuple[str, int]]:
    """Each image under `root/CLASS/` with its label, in the same order on every rank."""
    if not Path(root).is_dir():
        raise FileNotFoundError(f"data.path={root} is not a folder on this node.")
    classes = sorted(path for path in Path(root).iterdir() if path.is_dir() and _visible(path))
    images = [
        (str(path), label)
        for label, folder in enumerate(classes)
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in SUFFIXES and _visible(path)
    ]
    if not images:
        raise FileNotFoundError(
            f"data.path={root} holds no images. Lay them out as {root}/CLASS/NAME.jpg."
        )
    return images


def _visible(path: Path) -> bool:
    return not path.name.startswith(".")  # macOS leaves ._NAME.jpg files that are not images
