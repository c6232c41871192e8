"""Every setting, with its type, default and meaning. The docstrings of the fields make up docs/config.md.

What depends on the model's family or on the data's source is checked by those, in `jobs.settings`.
"""

import re
from datetime import date
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from good_dist.config.locations import absolute, locate


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _without_repeats(names: list[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _as_character(value: object) -> object:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value) if isinstance(value, str) else value


def _as_absolute_path(value: object) -> object:
    return absolute(value) if isinstance(value, str | Path) else value


Names = Annotated[list[str], BeforeValidator(_as_list), AfterValidator(_without_repeats)]  # or a single name
AbsolutePath = Annotated[Path, BeforeValidator(_as_absolute_path)]
TableLocation = Annotated[str, AfterValidator(locate)]  # a file, folder, glob or URL
HeldOutFraction = Annotated[float, Field(ge=0, lt=0.5)]  # so that two of them leave links to train on
DropoutRate = Annotated[float, Field(ge=0, lt=1)]
Widths = Annotated[list[PositiveInt], Field(min_length=1)]


class Section(BaseModel):
    """A group of settings, which cannot be changed, and refuses unknown keys, inf and NaN."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
    )


class ColumnsConfig(Section):
    """`data.columns`: the user's name for each column that is read."""

    basket: str | Annotated[list[str], Field(min_length=1)] = "basket"
    item: str = "item"
    context: str = "context"
    time: str | Annotated[list[str], Field(min_length=1)] = "time"
    quantity: str = "quantity"
    src: str = "src"
    dst: str = "dst"
    season: str = "season"
    weight: str = "weight"
    split: str = "split"
    label: str = "label"
    name: str = "name"
    type: str = "type"
    parent: str = "parent"
    category: str = "category"


class JourneyConfig(Section):
    """`data.journey`: the settings of the built-in source `journey`."""

    min_baskets: NonNegativeInt = 40
    """Keep the products found in this many baskets from January to August. 0 keeps all."""


class SyntheticConfig(Section):
    """`data.synthetic`: the size and the shape of the generated graph."""

    nodes: int = Field(default=2000, ge=8)
    """The number of products."""
    edges: PositiveInt = 200_000
    """Edges over all snapshots together."""
    contexts: int = Field(default=4, ge=2)
    """The number of contexts, named c1, c2 and so on. The last is the default target."""
    seasons: PositiveInt = 6
    """The number of seasons."""
    community_size: int = Field(default=100, ge=2)
    """Products in each of the planted communities that all contexts share."""
    types: PositiveInt = 1
    """The number of node types, named type1, type2 and so on."""
    features: NonNegativeInt = 0
    """Width of the node features, which are stored as Zarr shards. 0 makes none."""
    seed: NonNegativeInt = 0
    """The seed of the graph, apart from `train.seed` so that runs can share it."""


class DataConfig(Section):
    """`data`: where the rows come from, and how they are cleaned and cut into snapshots."""

    source: str = "journey"
    """A file, folder or glob, which may be a URL; or a built-in, `journey` or `synthetic`."""
    kind: Literal["baskets", "edges"] = "baskets"
    """What a row of the source is: a line of a basket, or an edge."""
    columns: ColumnsConfig = ColumnsConfig()
    """Your name for each column. `basket` and `time` may be lists, such as `[till, receipt]` and
    `[date, clock]`. `file` is the file's own name. The columns are"""
    orders: TableLocation | None = None
    """A table with a row for each basket, with its time or market, that is joined to the source's lines."""
    catalog: TableLocation | None = None
    """A table of products, `item[,name][,type][,parent][,category]`. One with no history gets the
    partners of its category."""
    markets: TableLocation | None = None
    """A table of `context` and any other columns, such as name, chain, place or size, that describe the
    markets. `good-pairs` learns from it which markets a new one resembles."""
    header: Names = []
    """The names of the columns, in order, for text files that have no header line."""
    encoding: str | None = None
    """The encoding of text files that are not Unicode, such as `cp1250`. By default it is detected."""
    delimiter: Annotated[str, BeforeValidator(_as_character), Field(pattern=r'^[^"\r\n]$')] | None = None
    """The character between the cells of text files, or `tab` or `space`. By default it is detected."""
    features: AbsolutePath | dict[str, AbsolutePath] | None = None
    """A Zarr feature store, or one per node type. They describe products by their images or texts."""
    contexts: dict[str, Names] = {}
    """Groups of raw context values, such as `{north: [Norway, Sweden], rest: ["*"]}`."""
    season: str = "2mo"
    """Season length in months, weeks or days: `2mo`, `4w`, `10d`."""
    season_start: date | Literal["first"] | None = None
    """A day on which a season starts, or `first` for the start of the first row's month, week or day.
    By default, seasons are counted back from the log's last day."""
    since: date | None = None
    """Ignore rows before this day."""
    until: date | None = None
    """Ignore rows after this day, and count seasons back from it."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """How to read dates such as 01/02/2024, where the file does not settle it."""
    time_format: Annotated[str, Field(pattern="^(unix|excel)$|%")] | None = None
    """How times are written: a format of `strftime`, `unix` or `excel`. By default it is detected."""
    exclude: str | None = None
    """Drop products whose whole id matches this regular expression."""
    fold_case: bool = False
    """Treat ids that differ only in letter case as one product, written in capitals."""
    max_basket: int = Field(default=200, ge=2, le=10_000)
    """Baskets with more products than this are dropped. Each pair of one with over 200 counts 200 / size."""
    max_basket_span: str | None = None
    """Rows of one basket id that lie further apart, such as `30min`, `6h` or `3d`, are separate baskets.
    By default an hour, and a log with many such ids is refused."""
    directed: bool = False
    """Whether an edge list's links have a direction."""
    bipartite: bool | None = None
    """Whether the ids of an edge list's `src` and `dst` name different nodes, as users and items do. If it
    is not set, they name the same, unless the columns' names speak against it."""
    held_out: tuple[HeldOutFraction, HeldOutFraction] = (0.1, 0.1)
    """The fractions of links that validate and that test, in a context with no seasons or given split."""
    split_seed: NonNegativeInt = 0
    """The seed of the random split of `data.held_out`."""
    validation: TableLocation | None = None
    """A file of validation links. `data.source` then holds the training links."""
    test: TableLocation | None = None
    """A file of test links."""
    journey: JourneyConfig = JourneyConfig()
    synthetic: SyntheticConfig = SyntheticConfig()

    @field_validator("season")
    @classmethod
    def _is_season_length(cls, season: str) -> str:
        if not re.fullmatch(r"[1-9]\d{0,3}(mo|w|d)", season):
            raise ValueError("give a number of months, weeks or days, such as 2mo, 4w or 10d")
        return season

    @field_validator("encoding")
    @classmethod
    def _is_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError("give an encoding that Python knows, such as cp1250 or shift_jis") from None
        return encoding

    @field_validator("max_basket_span")
    @classmethod
    def _is_span(cls, span: str | None) -> str | None:
        if span is not None and not re.fullmatch(r"[1-9]\d{0,3}(min|h|d|w)", span):
            raise ValueError("give a number of minutes, hours, days or weeks, such as 30min, 6h or 3d")
        return span

    @field_validator("contexts")
    @classmethod
    def _are_disjoint(cls, groups: dict[str, list[str]]) -> dict[str, list[str]]:
        values = [value for group in groups.values() for value in group]
        for value in values:
            if values.count(value) > 1:
                raise ValueError(f'"{value}" is in two groups')
        return groups


class TaskConfig(Section):
    """`task`: which contexts are predicted, and from which."""

    targets: Names = []
    """The contexts to predict. By default `good-pairs` predicts every market, and `table` every context.
    The built-in sources have a default of their own."""
    inputs: Names = []
    """The contexts that the model learns from. By default, all that are not targets. If none is left, or
    there are more markets than `model.towers`, the targets of `good-pairs` also learn from each other."""
    like: dict[str, Names] = {}
    """For a new market, known ones that resemble it, such as `{ames2: [ames, decorah]}`."""
    own_history: bool = True
    """Let `good-pairs` read a target's earlier seasons. Without them, it is strictly out-of-domain."""
    baskets: dict[str, PositiveFloat] = {}
    """The baskets that you expect of a target next season, such as `{north: 5000}`. By default they are
    forecast from its history, and a new market is taken to be like the median market."""
    new_market: bool = False
    """Insist that a target which the data lacks is a new market, though its name is like a context's."""


DecoderName = Literal["mlp", "dot", "rescal", "distmult", "complex", "transe", "transx", "transh"]
LossName = Literal["bce", "squared", "cross-entropy", "margin"]
SamplerName = Literal[
    "uniform", "popularity", "corrupted", "in-batch", "returns", "returns-by-frequency", "file", "given"
]


class ModelConfig(Section):
    """`model`: the network and its loss."""

    name: str = "good-pairs"
    """The model to train."""
    objective: Literal["auto", "rates", "links"] = "auto"
    """Whether `good-pairs` forecasts how often pairs are bought together, or only whether. `auto` is `rates`
    for a basket log, and for an edge list with weights and seasons."""
    decoder: DecoderName = "mlp"
    """What scores a pair of embeddings."""
    loss: LossName = "bce"
    """The link loss."""
    blocks: list[Widths] = Field(default=[[200, 150], [100], [75]], min_length=1)
    """Output widths of the layers of each block. Block t reads season t of the window."""
    window: PositiveInt | None = None
    """Seasons in a window; by default, one per block. Blocks are cut off, or the last repeated, to fit."""
    history: PositiveInt = 12
    """Seasons from which `good-pairs` takes sales and pair evidence."""
    towers: PositiveInt = 8
    """The most towers of `good-pairs`. With more markets than this, each tower reads a pool of markets, and
    no weight belongs to one market."""
    embedded_products: PositiveInt = 32_768
    """`good-pairs` finds spectral embeddings and nearest neighbours for this many best sellers. The rest
    are known by their own sales, baskets and features."""
    graph_encoder: bool = True
    """For ablations of `good-pairs`: whether it has GOOD's encoder, mixing and disentangler."""
    pair_evidence: bool = True
    """For ablations of `good-pairs`: whether its decoder sees a pair's co-occurrences and similarity."""
    query_messages: bool = True
    """For ablations of `good-pairs`: whether its decoder sees EASE weights and messages from the query."""
    embedding_width: PositiveInt = 64
    """Width of the learnable embeddings, and of the node inputs when features differ by type."""
    head_width: PositiveInt = 64
    """Hidden width of the link heads and the disentangler."""
    dropout: DropoutRate = 0.3
    """Dropout after every ReLU."""
    input_dropout: DropoutRate = 0.0
    """Dropout on the node inputs."""
    batch_norm: bool | None = None
    """BatchNorm after each of the encoder's layers. By default, only the paper's GOOD models have it."""
    residuals: bool = True
    """The residual connections between blocks."""
    edge_weights: bool = False
    """Weigh messages by the edges' weights, which for baskets are co-purchase counts."""
    aggregator: Literal["sum", "stack", "dsum", "dstack"] = "sum"
    """How the contexts' embeddings are put together."""
    degrees: Literal["counted", "weighted"] = "counted"
    """The degrees that `dsum`, `dstack` and `msgcn` use."""
    coefficients: dict[str, NonNegativeFloat] = {}
    """Mixing coefficients by input context, for the final metrics and the forecast. They are normalised."""
    mixing_loss_weight: NonNegativeFloat = 1.0
    """Weight of the disentangler's loss."""
    unit_length: bool | None = None
    """Scale embeddings to length 1. By default only where degrees would saturate the decoder."""
    distance_order: int = Field(default=2, ge=1, le=2)
    """The norm of the translational decoders: 1 or 2."""
    margin: PositiveFloat = 1.0
    """The margin of the `margin` loss."""
    negative_weight: PositiveFloat = 1.0
    """The weight γ of the negatives in the `cross-entropy` loss."""

    @property
    def layout(self) -> list[list[int]]:
        """The layer widths for each season of the window: `blocks`, cut off or with the last one repeated."""
        window = self.window or len(self.blocks)
        last = len(self.blocks) - 1
        return [self.blocks[min(season, last)] for season in range(window)]

    @property
    def blocks_set_window(self) -> bool:
        """Whether `blocks` changes the window's length, as it does even for a model with no encoder."""
        return self.window is None and len(self.blocks) != len(ModelConfig().blocks)

    @property
    def mixes_by_degree(self) -> bool:
        """Whether the aggregator weighs each context by the node's degree in it."""
        return self.aggregator in ("dsum", "dstack")

    def with_defaults(self, batch_norm: bool, unit_length: bool) -> Self:
        """A copy in which those of the two settings that the user left open have these values."""
        defaults = {"batch_norm": batch_norm, "unit_length": unit_length}
        left_open = {name: default for name, default in defaults.items() if getattr(self, name) is None}
        return self.model_copy(update=left_open)

    @model_validator(mode="after")
    def _has_positive_coefficient(self) -> Self:
        if self.coefficients and not any(self.coefficients.values()):
            raise ValueError("model.coefficients needs a value above 0")
        return self


class NegativesConfig(Section):
    """`negatives`: how negative pairs are sampled for training."""

    mix: dict[SamplerName, NonNegativeFloat] = {"uniform": 1.0}
    """The samplers' shares, such as `{uniform: 3, returns: 1}`. If it is left as it is, and the edge list has
    non-links, it becomes `{uniform: 1, given: 1}`."""
    per_link: PositiveInt = 1
    """Negatives drawn for each positive link."""
    file: TableLocation | None = None
    """The `file` sampler's table: `src,dst[,context][,weight]`."""

    @model_validator(mode="after")
    def _has_usable_mix(self) -> Self:
        if not any(self.mix.values()):
            raise ValueError("negatives.mix needs a share above 0")
        if bool(self.file) != bool(self.mix.get("file")):
            raise ValueError("negatives.file and a share for it, such as negatives.mix.file=1, go together")
        return self


class GraphConfig(Section):
    """`graph`: how the graph is partitioned among ranks, and how neighbours are sampled."""

    store: Literal["cooperative", "distgraph"] = "cooperative"
    """Whether all ranks work on one minibatch, or each samples its own from DGL's servers."""
    fanout: int = 10
    """Neighbours sampled per node and hop. -1 takes all."""
    exact_first_hop: bool = False
    """Sum fixed features over all neighbours once, instead of sampling the first layer's at every step."""
    partition: Literal["metis", "random"] = "metis"
    """How nodes are assigned to ranks. It changes the traffic between ranks, not the result."""
    parts: PositiveInt = 8
    """Partitions that `good-dist partition` makes ahead of time. Training uses one per rank."""

    @field_validator("fanout")
    @classmethod
    def _samples_something(cls, fanout: int) -> int:
        if fanout < 1 and fanout != -1:
            raise ValueError("give a positive number, or -1 for all neighbours")
        return fanout


class TrainConfig(Section):
    """`train`: the optimiser, validation, early stopping and checkpoints."""

    engine: Literal["ddp", "deepspeed"] = "ddp"
    """How gradients are synchronised."""
    zero_stage: int = Field(default=2, ge=1, le=3)
    """DeepSpeed's ZeRO stage: 1, 2 or 3."""
    batch_links: PositiveInt = 16384
    """Positive links per step, over all ranks together."""
    accumulation: PositiveInt = 1
    """Batches into which a step's links are split, to be computed one after another."""
    clip_norm: PositiveFloat | None = None
    """The largest norm of all gradients together."""
    learning_rate: PositiveFloat = 0.01
    """Adam's learning rate."""
    warmup_steps: NonNegativeInt = 50
    """Steps over which the learning rate rises to its full value."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """How the learning rate then falls towards 0 at `train.max_steps`."""
    weight_decay: NonNegativeFloat = 1e-5
    """Adam's L2 penalty."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """`auto` is bf16 where the hardware has it. Inference computes in fp32."""
    max_steps: PositiveInt = 1000
    """The most optimiser steps to take."""
    refit_steps: NonNegativeInt = 0
    """Steps on the held-out seasons too, for the forecast. They take at most a fifth of `train.max_steps`."""
    input_share: float = Field(default=0.4, ge=0, le=1)
    """The share of steps in which `good-pairs` predicts an input from the others; more, for a tiny target."""
    validate_every: PositiveInt = 10
    """Steps between validations."""
    select_by: Literal["auto", "lists", "roc_auc", "ndcg", "filtered_mrr"] = "roc_auc"
    """The validation metric that picks the best step. `lists` is the mean of baskets@10 and affinity@10.
    `auto` is that for a forecast of rates, and otherwise `ndcg`."""
    patience: NonNegativeInt = 5
    """Validations without gain before stopping. 0 never stops early."""
    checkpoint_every: PositiveInt = 100
    """Steps between checkpoints. The best and the last step are always saved."""
    keep_checkpoints: PositiveInt = 3
    """The latest checkpoints to keep, beside the best."""
    start_from: AbsolutePath | None = None
    """A finished run whose best weights a new run starts from."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """The seed of initial weights, batches, neighbours, dropout and mixing coefficients."""


class EvaluationConfig(Section):
    """`evaluation`: the sizes of the evaluation sets, and the cut-off of the ranking metrics."""

    max_links: PositiveInt = 250_000
    """Pooled metrics use a fixed sample of this many links per target. Over four markets share them."""
    max_queries: PositiveInt = 2000
    """Ranking metrics use a fixed sample of this many queries per target. Over four markets share them."""
    max_markets: PositiveInt | None = None
    """Compute every metric for a fixed sample of this many markets. By default, dear metrics take fewer."""
    top: PositiveInt = 20
    """The cut-off of NDCG and recall."""


class RunConfig(Section):
    """`run`: where a run is written, and when its job gives up or stops."""

    dir: AbsolutePath | None = None
    """The run's folder. By default, one under `runs/` that is named after the data and the settings."""
    timeout: PositiveFloat = 600.0
    """The seconds that a rank waits for another, or for a graph server. Waiting for data has no limit."""
    stop_file: AbsolutePath | None = None
    """Once this file exists, the job saves and exits with status 0."""
    validation_only: bool = False
    """End with the validation metrics: no test and no forecast. A sweep's trials do."""


class WandbConfig(Section):
    """`wandb`: logging to Weights & Biases."""

    project: str | None = None
    """The W&B project to log to, or else `$WANDB_PROJECT`. With neither, nothing leaves the machine."""
    mode: Literal["online", "offline", "disabled"] | None = None
    """`offline` logs into the run's folder, and needs no project. By default `$WANDB_MODE`, or `online`."""
    entity: str | None = None
    """The W&B user or team."""
    group: str | None = None
    """Runs to show together. Array tasks and a sweep's trials have a group by default."""
    name: str | None = None
    """The run's name in W&B. By default, that of its folder."""
    tags: Names = []
    """The run's tags."""


class Config(Section):
    """All settings of a job. `jobs.settings.load_config` makes one from a file and overrides."""

    data: DataConfig = DataConfig()
    task: TaskConfig = TaskConfig()
    model: ModelConfig = ModelConfig()
    negatives: NegativesConfig = NegativesConfig()
    graph: GraphConfig = GraphConfig()
    train: TrainConfig = TrainConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    run: RunConfig = RunConfig()
    wandb: WandbConfig = WandbConfig()
