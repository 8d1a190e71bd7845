# The primary question of signals.yaml alone, on one tier.
recipe:
  model: tiny
  optimizer: muon
  tiers: [T2]
  exclude: [withheld-tuning]
  sampling: {max_answer_tokens: 48}
  max_game_tokens: 352
  wandb: false
  stages:
    - &sft
      name: scientist
      kind: sft
      data: [{player: scientist, games: 9000}, {player: fallible, games: 1000}]
      max_steps: 700
      per_device_train_batch_size: 16
      learning_rate: 3e-3
      warmup_steps: 30
    - <<: *sft
      name: hasty
      start: scientist
      data: [{player: hasty, games: 2600, wrong_submissions: imitate}]
      max_steps: 160
      learning_rate: 1e-3
      warmup_steps: 0
    - &grpo
      name: hasty-win
      kind: grpo
      start: hasty
      rewards: {win: 1}
      max_steps: 1000  # the budget ends it sooner
      num_generations: 8
      per_device_train_batch_size: 24
      gradient_accumulation_steps: 4
      learning_rate: 2e-4
      lr_scheduler_type: constant
      save_steps: 10
    - {<<: *grpo, name: hasty-win-stop, rewards: {win: 1, stop: 1}}

arms: [hasty-win, hasty-win-stop]
flops: 5.0e+11
primary: [hasty-win, hasty-win-stop]
seeds: [1, 2, 3]
tiers: [T2]
games_per_class: 8
priors: [withheld-tuning]
classes_per_prior: 30
class_deviation: 0.2
seed_deviation: 0.05
