"""Pickles of an experiment's arguments that outlive the cluster.

A plain pickle may refer into Ray's object store, and may hold secrets. So `portable` stores the data of each
reference beside the pickle and hides the secrets, and `store` and `configs` use it for the arguments and for
trials' configs. `culprits` names the objects that do not pickle, and `comparison` compares a value with
its recorded version.
"""
