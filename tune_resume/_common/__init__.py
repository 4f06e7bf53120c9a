"""What every layer shares: containing our own failures, nested dicts and the wording of lists."""
