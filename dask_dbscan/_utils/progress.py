"""Progress bars for the phases of a job, in a terminal or a notebook."""

from collections.abc import Iterator
from contextlib import contextmanager


class ProgressBar:
    """The part of tqdm's interface that phases use. This base class displays nothing."""

    def update(self, n: int = 1) -> None:
        pass

    def set_postfix(self, *args: object, **kwargs: object) -> None:
        pass


class Progress:
    def __init__(self, verbose: bool = False) -> None:
        self.verbose = bool(verbose)

    @contextmanager
    def track_phase(self, name: str, total: int | None = None) -> Iterator[ProgressBar]:
        """Display `name` while the block runs, with a bar if there is a `total`."""
        if not self.verbose:
            yield ProgressBar()
            return
        from tqdm import tqdm  # Text bars need no widgets, and notebooks redraw them too.

        counts = " {bar:24} {n_fmt}/{total_fmt}, {remaining} left" if total else ""
        bar_format = "{desc:<28}{elapsed}" + counts + "{postfix}"
        with tqdm(desc=name, total=total, bar_format=bar_format) as bar:
            yield bar


QUIET = Progress()
