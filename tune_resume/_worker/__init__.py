"""What each process of an experiment is given: source, registrations and the metric guard."""
