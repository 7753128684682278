# Logs only to metrics.csv, which every run writes.
{}
