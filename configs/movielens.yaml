# MovieLens 100K, from https://files.grouplens.org/datasets/movielens/ml-100k.zip, unpacked beside this recipe.
# Harper and Konstan (2015). For research use; see its README for the terms.
name: movielens
data:
  format: movielens
  train: ml-100k/u1.base
  test: ml-100k/u1.test
  users: ml-100k/u.user
  items: ml-100k/u.item
model:
  family: recommender
