"""Load tests on MLPerf's LoadGen."""
