"""good-pairs: GOOD's encoder on features that carry over between seasons, and a decoder that sees the pair.

A score is made in five steps:

1. `archive` holds the `basket_log`, `history` groups a season's past baskets, and `attention` weighs them by
   their age, size and market.
2. `node_features` describes each node by its sales, its spectral embedding and its content.
3. `network` encodes those features and the node's neighbourhoods, into the record of `encodings`.
4. `paths` finds what joins a pair: its `cooccurrences`, and the `query_messages` that pass over the nearest
   neighbours of `sparse_ease`.
5. `decoder` scores the pair from its two encodings and those paths.

Under the rate objective, that score is the log of the pair's share of the market. `volume` turns it into a
rate, `occurrence` into a probability, and `cart_decoder` completes carts from it. `rate_sampling` and
`rate_losses` train all of that. The link objective has no messages, and learns by `query_sampling` and
`link_losses`. `rate_batches` and `batches` feed them, and `scorer` serves the result.

With more markets than towers, `markets` adapts the encodings of step 3 to each of them. `thinning` and `core`
bound the cost of a long log and of a large catalogue.

Shapes, beside those of `good_dist.nn`: B baskets, G groups of baskets, K attention heads, M partners of each
query, S spectral dimensions, F content dimensions. "local" counts the nodes that this rank owns.
"""
