import gymnasium


class Maze(gymnasium.Env):
    pass
