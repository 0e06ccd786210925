# PaddleRec's recall and rank models, on MovieLens 1M from https://files.grouplens.org/datasets/movielens/ml-1m.zip.
# Harper and Konstan (2015). For research use; see its README for the terms.
name: movielens-paddlerec
data:
  format: movielens
  train: ml-1m/ratings.dat
  users: {path: ml-1m/users.dat, categorical: [gender, age, occupation], ignore: [zip]}
  items: {path: ml-1m/movies.dat, text: [title], multi_valued: [genres]}
  min_count: 1
model:
  family: recommender
  architecture: paddlerec
train:
  epochs: 10
