# A model of the demo's flights, kept fresh: each retrain holds out the newest of the rows that have arrived.
name: late-flights-rolling
data:
  train: flights/*.csv
  label: late
  time: scheduled_at
  ignore: [temp, dewp, pressure, wind_dir]
schedule: {cron: "0 3 * * *", timezone: America/New_York}
