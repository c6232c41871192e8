"""The settings that only some models use. One that a user has set must not be ignored in silence."""

_ENCODER = "a model with a graph encoder"
_PAPER = "one of the paper's models, such as model.name=good"
_PAIRS = "model.name=good-pairs"
_RATES = "model.name=good-pairs, with model.objective=rates"

# Each key, with what it needs in order to have an effect. `Family.used_settings` says which a model uses.
OPTIONAL_SETTINGS = {
    "task.own_history": "a model that reads more than the target's own past",
    "data.markets": _RATES,
    "task.like": _RATES,
    "task.baskets": _RATES,
    "model.objective": _PAIRS,
    "model.decoder": _PAPER,
    "model.loss": _PAPER,
    "model.blocks": _ENCODER,
    "model.history": _PAIRS,
    "model.towers": _RATES,
    "model.embedded_products": _PAIRS,
    "model.graph_encoder": _PAIRS,
    "model.pair_evidence": _PAIRS,
    "model.query_messages": _RATES,
    "model.head_width": "model.decoder=mlp, or a model with a disentangler",
    "model.dropout": f"{_ENCODER}, or model.decoder=mlp",
    "model.batch_norm": _ENCODER,
    "model.residuals": "a graph encoder with residuals, such as that of model.name=good",
    "model.edge_weights": _ENCODER,
    "model.aggregator": _ENCODER,
    "model.degrees": "model.aggregator=dsum or dstack, or model.name=msgcn",
    "model.coefficients": "one of the paper's models that mixes contexts, such as model.name=good",
    "model.mixing_loss_weight": "a model with a disentangler, such as model.name=good",
    "model.unit_length": _ENCODER,
    "model.distance_order": "a translational decoder, such as model.decoder=transe",
    "model.margin": "model.loss=margin",
    "model.negative_weight": "model.loss=cross-entropy",
    "negatives.mix": _PAPER,
    "negatives.per_link": _PAPER,
    "negatives.file": _PAPER,
    "graph.fanout": _ENCODER,
    "graph.exact_first_hop": _PAPER,
    "train.input_share": _PAIRS,
}

# The settings that decide which of those are used.
CHOICES_OF_MODEL = (
    "model.name",
    "model.objective",
    "model.decoder",
    "model.loss",
    "model.aggregator",
    "model.graph_encoder",
)
