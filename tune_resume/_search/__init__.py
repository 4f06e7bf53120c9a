"""Save and restore what searchers, schedulers and stoppers have learned.

Tune saves only searchers, and at other times than its trials. Here a snapshot goes into the same entry of the
journal as the trials' events, so the two always agree. Where the memory follows from the results alone, as
for ASHA and for stoppers, a resume replays the results and no snapshot is taken.
"""
