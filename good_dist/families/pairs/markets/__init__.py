"""What lets one network forecast thousands of markets, with no weight that belongs to any of them.

The rest of good-pairs encodes each product once, from the baskets of all markets. Here that is made one
market's own:

1. `profiles` has each market's sales over several spans of time, which `span_sums` adds up.
2. `table` has each market's size, its `tastes`, and those that its `descriptions` predict.
3. `peers` is the attention of a market over all the others, which follows from that.
4. `adapter` turns a product's shared encoding into the market's, from its sales there and among the peers.
5. `history` adds what the market's own baskets and its peers' say of a pair.

`builder` makes the first two for a season, and `sampling` draws the markets of a batch. `target_scorers`
makes any market's `scorer`.

Three words are particular to this package:

- A **slot** is a place for one market in a batch or a request. A market may fill several.
- A **span** is a weighting of the past, such as by a half-life, or the season a year ago alone.
- A **taste** is a market's embedding, made from its shares of all products.

Shapes: M markets, S slots, J spans, H heads of attention.
"""
