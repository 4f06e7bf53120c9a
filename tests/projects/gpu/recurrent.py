"""Answers with a seeded LSTM's outputs under dropout, without and with the generators kept between steps."""

import contextlib

import torch

from tune_resume._common import generators

from driver import answer


def outputs(between):
    torch.manual_seed(0)
    lstm, sums = torch.nn.LSTM(4, 4, num_layers=2, dropout=0.5).cuda(), []
    for _ in range(3):
        sums.append(lstm(torch.ones(5, 3, 4, device="cuda"))[0].sum().item())
        with between():
            pass
    return sums


answer([outputs(contextlib.nullcontext), outputs(generators.kept)])
