# Which traces teach, which signal cures haste, and what RL adds to a good start. Qwen3.5-2B on one H100.
# NOT RUN: only checked with --dry-run. The learning rates and the budget are starting points.
# Every arm gets the one budget, `scientist` and `bayes` too.
recipe:
  model: Qwen/Qwen3.5-2B
  lora: {rank: 32, alpha: 64}
  gradient_checkpointing: true
  tiers: [T1, T2, T3, T4]
  exclude: [withheld-tuning, unseen-pairs]
  sampling: {temperature: 0.7, top_p: 0.8, top_k: 20, presence_penalty: 1.5}
  max_game_tokens: 2048
  wandb: false
  stages:
    # Which traces teach? `scientist` is also the good start.
    - &sft
      name: scientist
      kind: sft
      data: [{player: scientist, games: 16000}, {player: fallible, games: 2000}]
      per_device_train_batch_size: 8
      gradient_accumulation_steps: 2
      learning_rate: 3e-4
      warmup_steps: 30
      logging_steps: 50
    - {<<: *sft, name: bayes, data: [{player: bayes, games: 12000}]}

    # From a good start.
    - {<<: *sft, name: good-sft, start: scientist, learning_rate: 1e-4}
    - <<: *sft
      name: good-dagger
      start: scientist
      learning_rate: 1e-4
      data: [{player: student, teacher: scientist, games: 4000}, {player: scientist, games: 8000}]
    - &grpo
      name: good-grpo
      kind: grpo
      start: scientist
      rewards: {win: 1}
      credit: decision
      max_steps: 1000  # the budget ends it sooner
      num_generations: 4
      adam_beta1: 0.8
      per_device_train_batch_size: 4
      gradient_accumulation_steps: 32
      learning_rate: 1e-5
      lr_scheduler_type: constant
      logging_steps: 2
      save_steps: 10

    # From a hasty start.
    - <<: *sft
      name: hasty
      start: scientist
      data: [{player: hasty, games: 2600, wrong_submissions: imitate}]
      max_steps: 160
      learning_rate: 1e-4
      warmup_steps: 0
    - {<<: *sft, name: hasty-sft, start: hasty, learning_rate: 1e-4}
    - {<<: *grpo, name: hasty-win, start: hasty, learning_rate: 2e-5}
    - {<<: *grpo, name: hasty-win-flat, start: hasty, learning_rate: 2e-5, rewards: {win: 1, per-experiment: 0.02}}
    - {<<: *grpo, name: hasty-win-stop, start: hasty, learning_rate: 2e-5, rewards: {win: 1, stop: 0.2}}

arms: [scientist, bayes, good-sft, good-dagger, good-grpo, hasty-sft, hasty-win, hasty-win-flat, hasty-win-stop]
flops: 1.0e+17
primary: [hasty-win, hasty-win-stop]
exploratory:
  - [bayes, scientist]
  - [hasty-sft, hasty-win]
  - [hasty-sft, hasty-win-stop]
  - [hasty-win-flat, hasty-win-stop]
  - [good-sft, good-grpo]
  - [good-sft, good-dagger]
seeds: [1, 2, 3]
primary_seeds: [4, 5]
tiers: [T2, T3, T4]
games_per_class: 8
priors: [withheld-tuning, unseen-pairs, compositions]
class_deviation: 0.15
seed_deviation: 0.03
