"""Recall, then rank: our own blend of towers and item neighbours, or PaddleRec's movie recommender."""
