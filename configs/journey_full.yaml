# The Complete Journey (84.51°) with all of its 68,000 products: 16M pairs, stored as 32M directed edges.
data:
  source: journey
  journey:
    min_baskets: 0
task:
  targets: [small]
