from types import SimpleNamespace

import wandb

from zendo_rl.train.tracking import Tracker


def test_wandb_says_when_it_is_offline_and_a_resumed_stage_continues_its_run(tmp_path, monkeypatch, capsys):
    started = []

    def init(**given):
        started.append(given)
        return SimpleNamespace(id=given["id"] or f"run-{len(started)}", define_metric=lambda *_, **__: None)

    def begin(step):
        state = SimpleNamespace(global_step=step, max_steps=9)
        Tracker(tmp_path, None, {}).on_train_begin(
            SimpleNamespace(disable_tqdm=True, run_name=""), state, None
        )
        return started[-1]["id"], started[-1]["mode"], started[-1]["resume"]

    monkeypatch.setattr(wandb, "init", init)
    monkeypatch.setenv("WANDB_MODE", "online")
    monkeypatch.setenv("NETRC", str(tmp_path / "none"))
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    assert begin(0) == (None, "offline", None) and "wandb sync" in capsys.readouterr().err
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    assert begin(0) == (None, "online", "allow")
    assert begin(3) == ("run-2", "online", "allow") and not capsys.readouterr().err
