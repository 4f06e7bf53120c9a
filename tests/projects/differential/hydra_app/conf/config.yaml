rates: [0.1, 0.2]
model:
  _target_: models.Linear
  width: 8
hydra:
  run:
    dir: outputs/run
  job:
    chdir: true
    env_set:
      FLAVOUR: mint
