"""Keep a trial's result.json, progress.csv and TensorBoard events in step with the journal.

Each row in the journal notes where the log files ended, with a checksum. A resume cuts the files at the last
row that it keeps, and has Tune's own loggers write the rows that are missing. So the logs end as those of an
uninterrupted run, and the cost of a resume does not grow with their length.
"""
