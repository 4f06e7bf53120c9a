VERSION = "recorded"
