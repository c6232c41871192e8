"""The limits of a model that has a tower, or a relation, for each input context."""

from good_dist.config.schema import Config
from good_sharding.errors import UserError
from good_sharding.snapshots import Metadata

MAX_TOWERS = 1000
# Each tower has a graph and activations for every product, of about a kilobyte each.
MAX_TOWER_ROWS = 50_000_000
FEW_TOWERS = 32  # so few are allowed for any number of products, which more ranks can share


def require_towers_fit(config: Config, metadata: Metadata, subject: str, alternative: str) -> None:
    """Refuse more input contexts than can have a tower each. It needs no counted pairs.

    `subject` names the setting that asks for the towers, and `alternative` says how to do without them.
    """
    task = config.task
    towers = len(task.inputs or set(metadata.contexts).difference(task.targets))
    limit = min(MAX_TOWERS, max(MAX_TOWER_ROWS // max(metadata.nodes, 1), FEW_TOWERS))
    if towers > limit:
        raise UserError(
            f"{subject} gives each input context its own layers, and here there are {towers:,}; "
            f"with {metadata.nodes:,} products, the limit is {limit:,}. {alternative} "
            "Or group the contexts with data.contexts, or name fewer in task.inputs."
        )
