"""Cuts large images into tiles.

Within the library, a tile's image is decoded only when its pixels are used, so that sampling,
counting and evaluating decode nothing. Indexing the source itself gives arrays. An image that is
tiled may have more pixels than others. That limit is a context variable, which `for_tiles` sets, so
that no reader needs an argument for it.
"""
