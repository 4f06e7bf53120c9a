"""Pickles that outlive the cluster, and the search for what does not pickle."""
