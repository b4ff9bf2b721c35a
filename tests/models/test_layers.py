"""Shared layers, loss terms and the probe."""

import pytest
import torch

from stable_worldmodel.models import Probe, losses
from stable_worldmodel.models.layers import BatchNorm, resize
from stable_worldmodel.models.nn import distributed
from stable_worldmodel.models.nn.transformer import FrameCausal, attend
from stable_worldmodel.models.running import choose_device


def test_sigreg_is_near_one_for_gaussians_and_float32_under_autocast():
    torch.manual_seed(0)
    with torch.autocast("cpu", torch.bfloat16):
        value = losses.sigreg(torch.randn(256, 4, 32).bfloat16())
    assert value.dtype == torch.float32
    assert value == pytest.approx(1.05, abs=0.15)
    assert losses.sigreg(torch.zeros(256, 4, 32)) > 50


def learned_logits(loss, targets):
    """Those that minimize a two-hot loss over a set of targets."""
    logits = torch.zeros(255, requires_grad=True)
    loss(logits.expand(len(targets), -1), torch.tensor(targets)).mean().backward()
    probabilities = 1 / 255 - logits.grad
    return torch.where(probabilities > 1e-6, probabilities, 0).log()


@pytest.mark.parametrize("target", [-30.0, 0.0, 2.5])
def test_two_hot_round_trips(target):
    for loss, value in (
        (losses.two_hot_loss, losses.two_hot_value),
        (losses.symexp_two_hot_loss, losses.symexp_two_hot_value),
    ):
        assert value(learned_logits(loss, [target])) == pytest.approx(target, abs=1e-2)


def test_dreamers_two_hot_gives_the_true_mean_of_a_rare_large_reward():
    logits = learned_logits(losses.symexp_two_hot_loss, [0.0] * 9 + [100.0])
    assert losses.symexp_two_hot_value(logits) == pytest.approx(10, abs=0.01)
    assert losses.symexp_two_hot_value(torch.zeros(255)) == 0


@pytest.mark.parametrize(("frames", "per_frame"), [(4, 1), (5, 1), (3, 4), (3, 64)])
@pytest.mark.parametrize("kept", [slice(None), slice(-64, None), slice(1, 100), slice(None, None, 2)])
@pytest.mark.parametrize("training", ["no", "bf16", "dropout"])
def test_attention_sees_no_later_frame_on_either_side_of_its_switches(frames, per_frame, kept, training):
    torch.manual_seed(0)
    parts = torch.randn(3, 2, frames * per_frame, 2, 8)
    frame = torch.arange(frames).repeat_interleave(per_frame)
    expected = torch.nn.functional.scaled_dot_product_attention(*parts.transpose(2, 3), frame[:, None] >= frame)

    parts = parts.bfloat16() if training == "bf16" else parts
    query, key, value = parts.requires_grad_(training != "no")
    attended = attend(
        query[:, kept], key, value, FrameCausal(per_frame)[kept], dropout=1e-12 if training == "dropout" else 0.0
    )
    tolerance = 0.03 if training == "bf16" else 1e-5
    torch.testing.assert_close(attended.float(), expected.transpose(1, 2)[:, kept], atol=tolerance, rtol=0)


def test_batch_norm_over_two_ranks_equals_one_process_and_exchanges_only_moments(monkeypatch):
    torch.manual_seed(0)
    maps = (torch.randn(6, 3, 4, 4) + torch.arange(6)[:, None, None, None]).requires_grad_()
    alone = BatchNorm(3)
    expected = alone(maps)[:3]

    def with_the_other_rank(own):
        assert own.numel() == 2 * 3
        variance, mean = torch.var_mean(maps[3:], dim=(0, 2, 3), correction=0)
        return torch.cat([own, torch.stack([mean, variance])[None]])

    monkeypatch.setattr(distributed, "gathered", with_the_other_rank)
    monkeypatch.setattr(distributed.dist, "is_initialized", lambda: True)
    monkeypatch.setattr(distributed.dist, "get_world_size", lambda: 2)
    shared = BatchNorm(3)
    found = shared(maps[:3])
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(shared.state_dict(), alone.state_dict())
    torch.testing.assert_close(*(torch.autograd.grad(each.pow(3).sum(), maps) for each in (found, expected)))


@pytest.mark.parametrize("channels", [1, 3])
def test_resizing_averages_and_keeps_the_type(channels):
    stripes = (200 * (torch.arange(32) % 2)).byte()[None, None, None, :, None].expand(2, 3, 24, 32, channels)
    small = resize(stripes, (6, 8, channels))
    assert (small.shape, small.dtype) == ((2, 3, 6, 8, channels), torch.uint8)
    assert (small[..., 1:-1, :] == 100).all()


def test_probe_reads_familiar_latents_and_does_not_extrapolate_from_strange_ones():
    torch.manual_seed(0)
    states = 224 * torch.rand(500, 2)
    probe = Probe(latent_size=2, outputs=2)
    probe.fit(states / 100, states)
    torch.testing.assert_close(probe(states / 100), states, atol=0.5, rtol=0)
    strange = probe(100 * torch.randn(50, 2))
    assert strange.min() >= -22.4
    assert strange.max() <= 224 + 22.4


def test_devices_are_chosen_by_name_and_absent_ones_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert [choose_device(name).type for name in ("auto", "MPS", "cpu")] == ["mps", "mps", "cpu"]
    for name, message in (("cuda", "not available"), ("cdua", "Did you mean 'cuda'"), ("mps:x", "no device")):
        with pytest.raises(ValueError, match=message):
            choose_device(name)
