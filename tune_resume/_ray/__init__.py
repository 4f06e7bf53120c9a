"""Every use of a private Ray API, and every branch on the version of Ray."""
