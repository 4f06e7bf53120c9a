class Linear:
    def __init__(self, width):
        self.width = width

    def score(self, rate):
        return self.width * rate
