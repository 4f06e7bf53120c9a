"""What every layer shares: containing our own failures, nested dicts, random generators and wording."""
