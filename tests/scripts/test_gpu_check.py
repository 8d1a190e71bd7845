import pytest
from support import ROOT, SHAPES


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
    assert capsys.readouterr().out.count("games an hour") == 4


def test_a_section_that_fails_does_not_stop_the_others(gpu_check, tmp_path, capsys):
    check = gpu_check.Check(tmp_path, {"model_type": "none"}, families=["llama"], groups=1)
    assert gpu_check.run_sections(check, ["rollouts", "parity"]) == ["rollouts"]
    assert "parity: llama" in capsys.readouterr().out
