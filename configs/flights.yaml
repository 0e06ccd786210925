# Will a flight out of New York arrive 15 minutes late or more? `trainshed demo` writes the data.
name: late-flights
data:
  train: flights/*.csv
  label: late
  time: scheduled_at              # also gives the weekday and the hour
  ignore: [pressure, wind_dir]    # these and the crosses were chosen by October's AUC
  crosses: [[origin, scheduled_at.hour], [carrier, origin], [scheduled_at.weekday, scheduled_at.hour], [carrier, dest]]
  split:                          # fixed dates suit a benchmark; flights-rolling.yaml suits a schedule
    valid_from: 2013-10-01
    test_from: 2013-11-01
model:
  family: auto                    # or trees, dlrm or linear
