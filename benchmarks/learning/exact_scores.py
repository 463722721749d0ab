"""A trained agent's exact value on the applied problems that are small enough."""

from collections import defaultdict

import numpy as np


def _actions(agent, observations, extremes, steps_left=None):
    """The agent's actions, given each episode's extreme so far, which is infinite at first."""
    started = np.isfinite(extremes)
    columns = [observations, np.where(started, extremes, 0), started]
    columns += [np.full(len(started), steps_left)] * (steps_left is not None)
    states = np.column_stack(columns if agent.method.name == "episode" else columns[:1])
    return agent.deterministic_actions(states.astype(np.float32))[:, 0]


def design_search(agent, env):
    chances = {(5, -np.inf): 1.0}  # of each quality and best quality so far
    for left in range(env.steps, 0, -1):
        before, chances = chances, defaultdict(float)
        actions = _actions(agent, *np.transpose(list(before)), left)
        for ((quality, best), chance), action in zip(before.items(), actions, strict=True):
            for share, reached in env.outcomes(quality, action):
                chances[reached, max(best, reached)] += chance * share
    return float(sum(best * chance for (_, best), chance in chances.items()))


def routing(agent, env):
    chances = {(node, np.inf): 0.25 for node in range(4)}  # of each node and least width so far
    for layer in range(8):
        before, chances = chances, defaultdict(float)
        nodes, least = np.transpose(list(before))
        actions = _actions(agent, np.eye(36)[4 * layer + nodes.astype(int)], least)
        for ((node, least), chance), to in zip(before.items(), actions, strict=True):
            width, congested = env.width[layer, node, to], env.congestion[layer, node, to]
            chances[to, min(least, 0.4 * width)] += chance * congested
            chances[to, min(least, width)] += chance * (1 - congested)
    return float(sum(least * chance for (_, least), chance in chances.items()))
