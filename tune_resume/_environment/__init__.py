"""What an experiment needs from its machine: the installed packages and the environment variables.

Packages are too large to record, so the record has their versions and origins, and a resume compares them
with what is installed. A variable's value is recorded only if it cannot be a secret. `withholding` finds an
attempt's secrets, and stores the attempt without them.
"""
