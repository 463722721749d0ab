import json
import multiprocessing
import os
import pickle
import sys
import tracemalloc
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import safetensors.torch
import torch
from gymnasium.spaces import Discrete

import rra
from rra.storage.tensor_files import chunks_of
from tests.agents.toys import LEARNERS, Script, noisy, quick, same_weights

SAVED = Path(__file__).parent / "format-1"


def edit(folder, change):
    record = json.loads((folder / "agent.json").read_text())
    change(record)
    (folder / "agent.json").write_text(json.dumps(record))


@pytest.mark.parametrize("name", LEARNERS)
def test_a_loaded_agent_is_the_same_and_trains_on(name, tmp_path):
    agent = quick(name, noisy(name), "dmax(0.9) + sharpe()").learn(100)
    agent.save(tmp_path / "new" / "folder")
    loaded = rra.load(tmp_path / "new" / "folder")
    assert (type(loaded), loaded.objective) == (type(agent), agent.objective)
    assert loaded.description()["settings"] == agent.description()["settings"]
    assert same_weights(agent, loaded)
    assert loaded.evaluate(3).values.tolist() == agent.evaluate(3).values.tolist()
    assert not same_weights(agent, loaded.learn(100))
    assert loaded.steps == 200


@pytest.mark.parametrize("name", ["QLearning", "DQN", "A2C", "PPO", "TD3", "SAC"])
def test_format_1_opens(name):
    right = json.loads((SAVED / "values.json").read_text())[name]
    assert rra.load(SAVED / name).evaluate(1).value == pytest.approx(right, rel=1e-3)


@pytest.mark.parametrize("name", ["QLearning", "DQN", "A2C", "PPO", "TD3", "SAC"])
def test_format_2_opens_and_trains_on_as_its_release_did(name):
    """Each sample was stopped at step 56 of 96, and `trained_on` has its weights at the end."""
    folder = SAVED.with_name("format-2")
    right, agent = json.loads((folder / "values.json").read_text())[name], rra.load(folder / name)
    assert agent.evaluate(1).value == pytest.approx(right["value"], rel=1e-3)
    tensors = agent.learn(agent.steps_left).snapshot().tensors
    for key, size in right["trained_on"].items():
        key = key.replace("target.", "target_critic.")
        found = tensors["state." + key.replace("table.", "attributes.table.state.")]
        # A rollout's resets are now padded in another way, and TD3's sample had another warm-up.
        slack = 0.3 if name in ("A2C", "PPO", "TD3") else 1e-3
        assert found.nan_to_num(0, 0, 0).abs().sum().item() == pytest.approx(size, rel=slack)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        (
            "rra/Portfolio-v0",
            {"prices": np.arange(1.0, 301).reshape(100, 3), "cost_bps": 50, "episode_length": 9},
        ),
        (
            "rra/RegimeMarket-v0",
            {"means": [[0.1]], "volatilities": [[0.2]], "max_episode_steps": 7},
        ),
        ("FrozenLake-v1", {"map_name": "8x8", "is_slippery": False}),
    ],
)
def test_an_environments_arguments_are_saved(name, arguments, tmp_path):
    agent = rra.PPO(gymnasium.make(name, **arguments), "mean()")
    agent.save(tmp_path)
    loaded = rra.load(tmp_path)
    assert loaded.env_source.to_dict() == agent.env_source.to_dict()
    assert loaded.evaluate(2).value == agent.evaluate(2).value


def test_your_own_objective_and_environment_are_given_again(tmp_path):
    def own(gamma):
        return rra.Aggregator(0.0, lambda r, s: r * r + gamma * s)

    env = Script([1.0, 2.0], Discrete(2))
    quick("PPO", env, own(0.5)).save(tmp_path)
    with pytest.raises(ValueError, match="objective of your own"):
        rra.load(tmp_path)
    with pytest.raises(ValueError, match="another objective"):
        rra.load(tmp_path, env, own(0.6))
    with pytest.raises(ValueError, match="trained with the observations"):
        rra.load(tmp_path, "CartPole-v1", own(0.5))
    alone = rra.load(tmp_path, objective=own(0.5))
    assert alone.policy()(np.zeros(1)) in (0, 1)
    with pytest.raises(ValueError, match="env="):
        alone.evaluate()
    assert rra.load(tmp_path, env, own(0.5)).evaluate(1).value == 3


def test_a_changed_environment_is_not_rebuilt_as_the_registered_one(tmp_path):
    env = gymnasium.make("FrozenLake-v1")
    env.unwrapped.P[0] = {action: [(1.0, 0, 7.0, True)] for action in range(4)}
    rra.QLearning(env, "total()").save(tmp_path)
    with pytest.raises(ValueError, match="env="):
        rra.load(tmp_path).evaluate()
    assert rra.load(tmp_path, env).evaluate().value == 7


def test_only_the_same_run_saves_over_a_folder(tmp_path):
    agent, other = (quick("PPO", "CartPole-v1", "max()") for _ in range(2))
    agent.save(tmp_path)
    earlier = rra.load(tmp_path)
    agent.learn(32).save(tmp_path)
    for each in (other, earlier.learn(64)):
        with pytest.raises(FileExistsError, match="overwrite=True"):
            each.save(tmp_path)
    other.save(tmp_path, overwrite=True)
    assert same_weights(rra.load(tmp_path), other)
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("successes", [0, 1])
def test_a_failed_save_leaves_the_last_one_whole(tmp_path, monkeypatch, successes):
    agent, calls = quick("PPO", "CartPole-v1", "max()"), iter(range(successes))
    agent.save(tmp_path)

    def full_disk(_):
        if next(calls, None) is None:
            raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        agent.learn(32).save(tmp_path)
    assert rra.load(tmp_path).steps == 0


@pytest.mark.parametrize("name", LEARNERS)
def test_loading_runs_nothing(name, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "sprung",)

    quick(name, noisy(name), "max()").save(tmp_path)
    edit(tmp_path, lambda record: record["environment"].update(id="this:CartPole-v1"))
    rra.load(tmp_path)
    assert "this" not in sys.modules
    next(tmp_path.glob("*.safetensors")).write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ValueError, match="damaged"):
        rra.load(tmp_path)
    assert not (tmp_path / "sprung").exists()


def test_a_missing_damaged_or_newer_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds no saved agent"):
        rra.load(tmp_path)
    quick("PPO", "CartPole-v1", "max()").save(tmp_path)
    edit(tmp_path, lambda record: record.pop("seed"))
    with pytest.raises(ValueError, match="lacks 'seed'"):
        rra.load(tmp_path)
    edit(tmp_path, lambda record: record.update(format=99))
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        rra.load(tmp_path)


def save_often(agent, folder, barrier):
    for number in range(40):
        barrier.wait()
        agent.save(folder / str(number), overwrite=True)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_two_saves_at_once_leave_one_whole(tmp_path):
    agents = [quick("PPO", "CartPole-v1", "max()", seed=seed) for seed in range(2)]
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(2, timeout=60)
    processes = [context.Process(target=save_often, args=(x, tmp_path, barrier)) for x in agents]
    for each in processes:
        each.start()
    for each in processes:
        each.join()
    assert [each.exitcode for each in processes] == [0, 0]
    for folder in tmp_path.iterdir():
        loaded = rra.load(folder)
        assert same_weights(loaded, agents[loaded.seed])
        assert len(list(folder.iterdir())) == 2


def test_a_save_tidies_up_after_a_killed_one_and_spares_others_files(tmp_path):
    theirs = [".draft.partial", ".lock", "tensors-mine.safetensors"]
    ours = [".rra.partial", f".tensors-{'0' * 16}.safetensors.77.partial"]
    for name in (*theirs, *ours):
        (tmp_path / name).write_text("x")
    agent = quick("PPO", "CartPole-v1", "max()")
    agent.save(tmp_path)
    assert [x for x in (*theirs, *ours) if (tmp_path / x).exists()] == theirs
    (tmp_path / "agent.json").write_text('{"name": "another tool"}')
    with pytest.raises(FileExistsError, match="will not replace"):
        agent.save(tmp_path, overwrite=True)


def test_the_record_is_valid_json(tmp_path):
    quick("PPO", "CartPole-v1", "top_k(5)").save(tmp_path)
    json.loads((tmp_path / "agent.json").read_text(), parse_constant=pytest.fail)
    assert rra.load(tmp_path).env_source.observation_parts[0].high[1] == np.inf


def test_tensors_of_any_type_and_layout_are_written_as_safetensors():
    table = torch.arange(12).view(3, 4)
    types = torch.bool, torch.uint8, torch.int16, torch.bfloat16, torch.float32, torch.float64
    tensors = {str(x): table.to(x).T for x in types}
    tensors |= {"one": table[1, 1], "column": table[:1, 2], "none": table[:0]}
    torch.testing.assert_close(safetensors.torch.load(b"".join(chunks_of(tensors))), tensors)


def test_saving_does_not_copy_the_replay(tmp_path):
    space = gymnasium.spaces.Box(0, 1, (5000,))
    env = gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"), lambda _: space.low, space
    )
    agent = quick("DQN", env, "dsum(0.9)", net_arch=[], learning_starts=9999).learn(1000)
    tracemalloc.start()
    agent.save(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * next(tmp_path.glob("tensors-*")).stat().st_size


def test_an_unbounded_action_of_format_1_means_what_it_did(tmp_path):
    def as_format_1(record):
        record["format"] = 1
        for name in ("action_scale", "subclass", "limit_is_inferred"):
            del record[name]

    agent = quick("PPO", Script([1.0], gymnasium.spaces.Box(5, np.inf, (1,))), "dsum(0.9)")
    agent.actor.network.head.bias.data += 7
    agent.save(tmp_path)
    edit(tmp_path, as_format_1)
    rra.load(tmp_path).save(tmp_path)
    assert rra.load(tmp_path).policy()(np.zeros(1)) == pytest.approx([7], abs=0.1)
