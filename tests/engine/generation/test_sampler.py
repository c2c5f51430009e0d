import numpy as np
import pytest

from engine.errors import DunnockError
from engine.generation.sampler import Sampler
from engine.generation.sampling import Sampling

UNFILTERED = {"temperature": 1.0, "top_k": 0, "top_p": 1.0}


def plain_probabilities(logits, sampling):
    """The definitions, by sorting the whole vocabulary."""
    order = np.argsort(-logits)[: sampling.top_k or None]
    shares = np.exp((logits[order] - logits.max()).astype(np.float64) / sampling.temperature)
    shares /= shares.sum()
    kept = (shares.cumsum() - shares < sampling.top_p) & (shares >= sampling.min_p * shares[0])
    probabilities = np.zeros(len(logits))
    probabilities[order[kept]] = shares[kept] / shares[kept].sum()
    return probabilities


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"temperature": 0.5},
        {"top_k": 5},
        {"top_k": 700},
        {"top_p": 0.4},
        {"top_p": 0.9, "temperature": 3.0},
        {"min_p": 0.2},
        {"top_k": 40, "top_p": 0.8, "min_p": 0.02, "temperature": 0.7},
    ],
)
def test_draws_follow_the_filtered_distribution(changes):
    logits = np.random.default_rng(1).normal(0, 2.5, 1500).astype(np.float32)
    sampling = Sampling(**UNFILTERED | changes, seed=3)
    sampler, draws = Sampler(sampling, []), 3000
    drawn = [sampler.choose(logits.copy(), range(position)) for position in range(draws)]
    expected = plain_probabilities(logits, sampling)
    assert expected[drawn].all()
    # Kolmogorov-Smirnov at the 0.1% level, with tokens in order of likelihood.
    order = np.argsort(-logits)
    gaps = np.bincount(drawn, minlength=len(logits))[order] / draws - expected[order]
    assert np.abs(gaps.cumsum()).max() < 1.95 / np.sqrt(draws)


def choose(logits, prompt=(), reply=(), **settings):
    sampler = Sampler(Sampling(**settings), prompt)
    return sampler.choose(np.array(logits, np.float32), [*prompt, *reply])


def test_a_seed_repeats_and_no_seed_does_not():
    def reply(seed):
        sampler = Sampler(Sampling(**UNFILTERED, seed=seed), [])
        return [sampler.choose(np.zeros(99, np.float32), range(n)) for n in range(20)]

    assert reply(7) == reply(7) != reply(8)
    assert reply(None) != reply(None)


def test_the_repetition_penalty_counts_the_prompt_and_each_token_once():
    greedy = {"temperature": 0, "repetition_penalty": 1.5}
    assert choose([3, 2.1], prompt=[0], **greedy) == 1
    assert choose([3, 1.9], prompt=[0, 0], reply=[0], **greedy) == 0
    assert choose([-1, -1.4], reply=[0], **greedy) == 1


def test_the_presence_penalty_counts_only_the_reply():
    greedy = {"temperature": 0, "presence_penalty": 1.0}
    assert choose([3, 2.5], prompt=[0], **greedy) == 0
    assert choose([3, 2.5], reply=[0], **greedy) == 1
    assert choose([3, 1.5], reply=[0, 0], **greedy) == 0


def test_the_frequency_penalty_counts_each_time_in_the_reply():
    greedy = {"temperature": 0, "frequency_penalty": 1.0}
    assert choose([3, 1.5], prompt=[0, 0], reply=[0], **greedy) == 0
    assert choose([3, 1.5], reply=[0, 0], **greedy) == 1
    assert choose([3, 1.5], reply=[0], presence_penalty=1.0, **greedy) == 1


@pytest.mark.parametrize("settings", [{"top_p": 0}, {"min_p": 1}, {"temperature": 1e-30}])
def test_extreme_settings_leave_the_best_token(settings):
    assert choose([0, 1, -np.inf, 0.9], **UNFILTERED | settings) == 1


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("logits", [[1, np.nan, 2], [1, np.inf], [-np.inf, -np.inf]])
def test_logits_that_are_not_numbers_are_an_error(logits, temperature):
    with pytest.raises(DunnockError, match="NaN"):
        choose(logits, temperature=temperature)


def test_defaults_come_from_the_generation_config():
    stated = {"temperature": 0.6, "top_k": 20, "top_p": None, "repetition_penalty": 1.05}
    assert Sampling.from_generation_config(stated) == Sampling(0.6, 20, repetition_penalty=1.05)
    assert Sampling.from_generation_config(stated | {"do_sample": False}).temperature == 0


@pytest.mark.parametrize(
    "wrong", [{"temperature": -1}, {"top_p": 2}, {"top_k": 1.5}, {"min_p": float("nan")}]
)
def test_a_setting_out_of_range_is_refused_by_name(wrong):
    with pytest.raises(DunnockError, match=next(iter(wrong))):
        Sampling(**wrong)
