"""Shows warnings, and the failures that a user can mend, as plain messages. A bug keeps its traceback."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from good_sharding.errors import UserError, plain

# A host's first rank usually meets the same error as the others. They wait this long before they report it,
# so that torchrun ends them first and the user reads the message once.
FIRST_RANK_GRACE_SECONDS = 30

# The extra of pyproject.toml that installs each optional module.
EXTRA_OF_MODULE = {
    "braceexpand": "features",
    "PIL": "features",
    "sentence_transformers": "features",
    "transformers": "features",
    "webdataset": "features",
    "fastapi": "serve",
    "starlette": "serve",
    "uvicorn": "serve",
    "optuna": "sweep",
    "wandb": "wandb",
    "wandb_workspaces": "wandb",
}

TORCH_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory")  # on a GPU, and on the CPU
OUT_OF_MEMORY = """Out of memory.
To train: lower graph.fanout, train.batch_links or the widths in model.blocks, or use more ranks.
To prepare: lower data.max_basket, or read less with data.since.
To recommend: lower --top, or give fewer --items."""


def show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """Print a warning with no file name or source line. It stands in for `warnings.showwarning`."""
    click.echo(plain(f"Warning: {message}"), err=True)


@contextmanager
def explained_failures() -> Iterator[None]:
    """Turn bad input, a missing extra, a failed file operation or a lack of memory into one message."""
    try:
        yield
    except BrokenPipeError:
        raise  # click exits quietly on it, as `good-dist ... | head` should
    except ModuleNotFoundError as error:
        if error.name not in EXTRA_OF_MODULE:
            raise
        extra = EXTRA_OF_MODULE[error.name]
        raise click.ClickException(f"This needs an extra. In a clone, run pip install '.[{extra}]'") from None
    except (UserError, OSError) as error:
        if os.environ.get("LOCAL_RANK", "0") != "0":
            time.sleep(FIRST_RANK_GRACE_SECONDS)
        raise click.ClickException(plain(str(error))) from error
    except MemoryError as error:
        raise click.ClickException(OUT_OF_MEMORY) from error
    except RuntimeError as error:
        if not TORCH_OUT_OF_MEMORY.search(str(error)):
            raise
        raise click.ClickException(OUT_OF_MEMORY) from error
