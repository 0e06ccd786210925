# Delays come in spells, so this model also goes by the flights before. `trainshed demo` writes the data.
name: late-flights-recurrent
data:
  train: flights/*.csv
  label: late
  time: scheduled_at
  randomize: none
  ignore: [temp, dewp, pressure, wind_dir]
model:
  family: custom
  network: recurrent.py:Recurrent
  options: {hidden: 16}
  stateful: true
train:
  epochs: 2
