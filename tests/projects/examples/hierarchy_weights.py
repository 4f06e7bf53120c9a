"""The weights of the hierarchy example: as pretrained, and at three checkpoints of the warm-started run.

Arguments: the folder of the pretrained experiments, the experiment, and the iteration that it resumed from.
"""

import sys

from tune_resume import load_policy

from driver import answer


def flat(*arguments, **choice):
    state = load_policy(*arguments, **choice).get_state()
    return [float(x) for name in sorted(state) for x in state[name].flat]


pretrained, experiment, resumed_from = sys.argv[1], sys.argv[2], int(sys.argv[3])
steerers = [flat(experiment, "steerer", checkpoint=n) for n in (1, resumed_from, resumed_from + 1)]
answer(
    {
        "driver": [flat(f"{pretrained}/driver"), flat(experiment, "driver")],
        "steerer": [flat(f"{pretrained}/steerer"), *steerers],
    }
)
