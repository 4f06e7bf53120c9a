import mlflow
import probe
import wandb
from cryptography.fernet import Fernet


def train(config):
    probe.observe("trial", trackers=[mlflow.__version__, wandb.__version__])
    cipher = Fernet(Fernet.generate_key())
    return {"text": cipher.decrypt(cipher.encrypt(b"x")).decode()}
