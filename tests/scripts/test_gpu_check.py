from types import SimpleNamespace

import pytest
from support import ROOT, SHAPES

from zendo_rl.models.tiny import tiny_tokenizer


@pytest.fixture
def gpu_check(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    monkeypatch.setenv("USE_HUB_KERNELS", "NO")
    monkeypatch.setenv("ZENDO_CUDA_GRAPHS", "1")
    import gpu_check

    monkeypatch.setattr(gpu_check, "peak_memory", lambda: "unknown")
    return gpu_check


def test_the_gpu_check_runs_in_small_on_a_cpu(gpu_check, tmp_path, capsys):
    brief = f"{ROOT}/scripts/stand_in.py:brief"
    check = gpu_check.Check(tmp_path, SHAPES["qwen3.5"], brief, ["llama"], groups=1, learning_steps=2)
    check.flags = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 1}
    assert not gpu_check.run_sections(check, ["parity", "sft", "grpo", "rollouts"])
    check.flags = {"budget": 4, "dev_first": 1, "sampling.max_answer_tokens": 3}
    assert not gpu_check.run_sections(check, ["learning"])
    out = capsys.readouterr().out
    assert out.count("games an hour") == 5
    assert "(goal: 2): unknown, with no figure for TRL with colocated vLLM or TRL's Async" in out


def test_a_section_that_fails_does_not_stop_the_others(gpu_check, tmp_path, capsys):
    check = gpu_check.Check(tmp_path, {"model_type": "none"}, families=["llama"], groups=1)
    assert gpu_check.run_sections(check, ["rollouts", "parity"]) == ["rollouts"]
    assert "parity: llama" in capsys.readouterr().out


def test_a_stand_in_game_has_the_size_it_claims(gpu_check):
    stand_in = gpu_check.stand_in
    sizes = [len(tiny_tokenizer().encode(message["content"])) for message in stand_in.StandIn(0).observe()]
    assert sizes == [1 + stand_in.SYSTEM_TOKENS, 1 + stand_in.OPENING_TOKENS]


@pytest.mark.parametrize(
    ("rates", "verdict"),
    [
        ((600, 300, 100), "2.00 times TRL with colocated vLLM, so the goal is met"),
        ((600, 100, 400), "1.50 times TRL's AsyncGRPOTrainer, so the goal is missed"),
        ((600, 100, None), "unknown, with no figure for TRL's AsyncGRPOTrainer; 6.00 times TRL with colo"),
        ((600, None, 100), "unknown, with no figure for TRL with colocated vLLM; 6.00 times TRL's Async"),
        ((None, 100, 100), "unknown, since our GRPO was not measured"),
    ],
)
def test_the_last_line_is_over_the_faster_peer_only_if_both_were_measured(gpu_check, capsys, rates, verdict):
    sections = {
        name: [(gpu_check.stand_in.RATE, rate) if rate else ("skipped", "absent")].copy
        for name, rate in zip(("grpo", "vllm", "async_grpo"), rates)
    }
    assert not gpu_check.run_sections(SimpleNamespace(**sections), list(sections))
    assert f"(goal: 2): {verdict}" in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize(("installed", "lack"), [(False, "vllm is not installed"), (True, "flash-attn3")])
def test_the_async_peer_says_what_it_lacks(gpu_check, monkeypatch, tmp_path, installed, lack):
    if installed:
        pytest.importorskip("kernels")
    monkeypatch.setattr(gpu_check.async_peer, "find_spec", lambda _: installed)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    [(label, reason)] = gpu_check.Check(tmp_path).async_grpo()
    assert label == "skipped" and lack in reason
