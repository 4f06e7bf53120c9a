"""Which code and packages run: finding, selecting, archiving, importing and comparing them."""
