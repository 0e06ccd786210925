# Will a flight out of New York arrive 15 minutes late or more? `trainshed demo` writes the data.
name: late-flights
data:
  train: flights/*.csv
  label: late
  time: scheduled_at              # also gives the weekday and the hour
  ignore: [temp, dewp, pressure, wind_dir]   # they stand in for the season, and cost AUC in October
  split:                          # fixed dates suit a benchmark; flights-rolling.yaml suits a schedule
    valid_from: 2013-10-01
    test_from: 2013-11-01
model:
  family: dlrm                    # or linear
