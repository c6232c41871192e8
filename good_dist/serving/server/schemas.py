"""The server's requests and answers, from which FastAPI checks the former and writes the OpenAPI page."""

from datetime import date, datetime
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from good_dist.serving.requests import Order

# Requests take turns at the model, so these limits also bound how long one can delay the others.
MAX_BODY_BYTES = 2**18
MAX_ID_LENGTH = 1000
MAX_TOP = 100
MAX_CART_ITEMS = 100
MAX_PAIRS = 1000

Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH)]


class _Input(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, frozen=True)


class Request(_Input):
    """What every request may give."""

    context: Id | None = Field(
        default=None, description="The market. It may be left out if the forecast has one."
    )

    @property
    def products(self) -> list[str]:
        """The products that it names."""
        raise NotImplementedError

    @property
    def options(self) -> dict[str, Any]:
        """Its fields that are `ListOptions`."""
        return self.model_dump(exclude={"context", "item", "items", "pairs"})


class ListRequest(Request):
    """What every request for a list may give."""

    top: int = Field(default=10, ge=1, le=MAX_TOP, description="The length of the list.")
    reasons: bool = Field(default=False, description="Say where each pair was bought together before.")
    fill_unknown: bool = Field(
        default=False, description="Answer with the best sellers if no product is known."
    )


class RecommendRequest(ListRequest):
    """Asks for a product's partners."""

    item: Id = Field(description="The product.")
    by: Order | None = Field(default=None, description="The order of the list. The default is affinity.")
    details: bool = Field(default=False, description="Add baskets, confidence, lift and affinity.")

    @property
    def products(self) -> list[str]:
        return [self.item]


class CompleteRequest(ListRequest):
    """Asks what to add to a cart."""

    items: list[Id] = Field(max_length=MAX_CART_ITEMS, description="The products in the cart.")

    @property
    def products(self) -> list[str]:
        return self.items


class Pair(_Input):
    """Two products."""

    src: Id
    dst: Id


class ScoreRequest(Request):
    """Asks for the scores of pairs."""

    pairs: list[Pair] = Field(min_length=1, max_length=MAX_PAIRS)
    details: bool = Field(default=False, description="Add baskets, confidence, lift and affinity.")

    @property
    def products(self) -> list[str]:
        return [item for pair in self.pairs for item in (pair.src, pair.dst)]


class Dates(BaseModel):
    """The season that is forecast. An edge list's seasons have no days, and a static one has no season."""

    first_day: date | None
    last_day: date | None
    after_season: str | None


class _Scored(BaseModel):
    score: float | None = Field(description="A probability. It is null if a product is unknown.")
    baskets: float | None = None
    confidence: float | None = None
    lift: float | None = None
    affinity: float | None = None


class Partner(_Scored):
    """One product of a list."""

    item: str
    name: str | None
    rank: int
    reasons: str | None = None


class ScoredPair(_Scored):
    """One pair of a request."""

    src: str
    dst: str


class Answer(BaseModel):
    """What every answer says."""

    forecast: Dates
    context: str
    unknown: list[str] = Field(description="The products of the request that the forecast does not know.")


class ListAnswer(Answer):
    """A product's partners, or what to add to a cart."""

    basis: str | None = Field(description="What the list rests on: history, content, category, best sellers.")
    partners: list[Partner]


class ScoreAnswer(Answer):
    """The pairs of a request, in its order."""

    scores: list[ScoredPair]


class Health(BaseModel):
    """What is being served."""

    status: str = Field(description='"ok", or "stale" if newer files could not be loaded. The log says why.')
    forecast: Dates
    loaded_at: datetime
    products: int
    contexts: int
