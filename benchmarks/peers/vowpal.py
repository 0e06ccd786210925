"""Vowpal Wabbit with the given arguments. Prints its seconds, without imports, and its mean loss."""

import sys
import time

import vowpalwabbit

if __name__ == "__main__":
    started = time.perf_counter()
    workspace = vowpalwabbit.Workspace(arg_list=[*sys.argv[1:], "--loss_function", "logistic", "--quiet"])
    loss = workspace.get_sum_loss() / workspace.get_weighted_examples()
    workspace.finish()
    print(time.perf_counter() - started, loss)
