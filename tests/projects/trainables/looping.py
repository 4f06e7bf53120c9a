"""Functions with no checkpoint code."""

import collections
import itertools
import random

import gymnasium
import numpy
import torch
from ledger import PASSES, SAVED_AFTER, api, note
from parts import learn, new_loaders, new_net, run_epoch, validate
from tqdm import tqdm

from tune_resume import resumable


def epochs(config):
    training, validation = new_loaders()
    net = new_net()
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.5)
    best = float("inf")
    for epoch in resumable(range(1, PASSES + 1), every=SAVED_AFTER):
        run_epoch(net, optimizer, training)
        loss = validate(net, validation)
        if loss < best:
            best = loss
            best_weights = [weight.clone() for weight in net.parameters()]
        note(config, epoch, best, *best_weights, *net.state_dict().values())
        api.report({"loss": loss})
        schedule.step(loss)


def take_steps(config, net, optimizer, batches):
    for step in resumable(itertools.count(1), every=SAVED_AFTER):
        loss = learn(net, optimizer, batches())
        note(config, step, *net.parameters())
        api.report({"loss": loss})
        if step == PASSES:
            break


def helper(config):
    """Has its loop in another function, and its data behind a closure."""
    net = new_net()
    generator = torch.Generator().manual_seed(random.getrandbits(32))

    def batches():
        x = torch.randn(8, 4, generator=generator)
        return x, x.sum(1, keepdim=True)

    take_steps(config, net, torch.optim.Adam(net.parameters(), 0.02), batches)


def mid_epoch(config):
    """Saves in the middle of its second epoch, with gradients that it is adding up."""
    training, _ = new_loaders(num_workers=1)
    net = new_net()
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    for epoch in resumable(range(2)):
        total = 0.0
        for index, (x, y) in resumable(enumerate(training), every=2 if epoch else None):
            loss = (net(x) - y).square().mean()
            loss.backward()
            total += loss.item()
            if index % 3 == 2:
                optimizer.step()
                optimizer.zero_grad()
            if number := 4 * epoch + index:
                note(config, number, total, *net.parameters())
                api.report({"loss": total})


def progress_bars(config):
    """Has two loops, one after the other."""
    training, _ = new_loaders()
    net = new_net()
    optimizer = torch.optim.SGD(net.parameters(), 0.02)
    for epoch in tqdm(resumable(range(1, 3))):
        loss = run_epoch(net, optimizer, training)
        note(config, epoch, *net.parameters())
        api.report({"loss": loss})
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    bar = tqdm(range(3, PASSES + 1))
    for epoch in resumable(bar, every=3):
        loss = run_epoch(net, optimizer, training)
        bar.set_postfix(loss=loss)
        note(config, epoch, *net.parameters())
        api.report({"loss": loss})


def q_learning(config):
    env = gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=config.get("seed"))
    env.action_space.seed(config.get("seed"))
    net = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.ReLU(), torch.nn.Linear(16, 2))
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    buffer = collections.deque(maxlen=60)
    epsilon = 1.0
    for number in resumable(range(1, PASSES + 1), every=SAVED_AFTER):
        for _ in range(23):
            greedy = int(net(torch.tensor(observation)).argmax())
            action = int(env.action_space.sample()) if random.random() < epsilon else greedy
            following, reward, is_over, is_cut, _ = env.step(action)
            buffer.append((observation, action, reward - 5 * is_over))
            observation = env.reset()[0] if is_over or is_cut else following
        states, actions, rewards = (
            torch.tensor(numpy.array(x)) for x in zip(*random.sample(buffer, 16), strict=True)
        )
        optimizer.zero_grad()
        (net(states).gather(1, actions[:, None])[:, 0] - rewards).square().mean().backward()
        optimizer.step()
        epsilon *= 0.9
        note(config, number, observation, *net.parameters())
        api.report({"loss": epsilon})


def scikit(config):
    from sklearn.datasets import make_classification
    from sklearn.model_selection import train_test_split
    from sklearn.neural_network import MLPClassifier

    x, x_test, y, y_test = train_test_split(*make_classification(200))
    model = MLPClassifier(16, batch_size=20)
    for epoch in resumable(range(1, PASSES + 1), every=SAVED_AFTER):
        model.partial_fit(x, y, classes=[0, 1])
        note(config, epoch, *model.coefs_)
        api.report({"loss": -model.score(x_test, y_test)})


def with_jax(config):
    import jax

    key = jax.random.key(random.getrandbits(31))
    weights = {"w": jax.random.normal(key, (4, 1)), "b": jax.numpy.zeros(1)}

    @jax.jit
    def update(weights, x):
        gradients = jax.grad(lambda one: ((x @ one["w"] + one["b"] - x[:, :1]) ** 2).mean())(weights)
        return jax.tree.map(lambda weight, gradient: weight - 0.1 * gradient, weights, gradients)

    for step in resumable(range(1, PASSES + 1), every=SAVED_AFTER):
        key, other = jax.random.split(key)
        weights = update(weights, jax.random.normal(other, (8, 4)))
        note(config, step, weights["w"], weights["b"])
        api.report({"loss": float(weights["b"][0])})
