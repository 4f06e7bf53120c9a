"""Hydra composes the config, changes the directory and configures logging."""

import hydra
import probe
from hydra.utils import instantiate
from ray import tune


def train(config):
    probe.observe(config["rate"])
    tune.report({"score": instantiate(config["cfg"].model).score(config["rate"])})


@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(cfg):
    space = {"cfg": cfg, "rate": tune.grid_search(list(cfg.rates))}
    probe.finish(tune.Tuner(train, param_space=space, run_config=probe.run_config()).fit())


if __name__ == "__main__":
    main()
