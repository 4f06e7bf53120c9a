def without_rejected(cls, config, attempt): return config
