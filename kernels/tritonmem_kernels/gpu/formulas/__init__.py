"""Each formula on a tile or a block, with its derivative beside it."""
