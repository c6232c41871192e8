"""Every kind of stored folder, with the newest version that this release reads and the one that it writes.

A change of format needs a new version here, a way to read the old one, and a new sample in tests/samples.
"""

from good_sharding.publish import Format

DATASET = Format("dataset", 2)
PARTITION = Format("partition", 1)
DIST_PARTS = Format("distgraph", 1)
FEATURES = Format("feature store", 1)
PIECE = Format("piece of a feature store", 1)
SHARDS = Format("set of image shards", 1)
RUN = Format("run", 2)
CHECKPOINT = Format("checkpoint", 1, has_digests=True)
EXPORT = Format("export", 2)
SWEEP = Format("sweep", 1)
BACKTEST = Format("backtest", 1)
