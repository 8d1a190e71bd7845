# Which traces teach, which signal cures haste, and what RL adds to a good start. Tiny model, T1-T4.
recipe:
  model: tiny
  optimizer: muon
  tiers: [T1, T2, T3, T4]
  exclude: [withheld-tuning, unseen-pairs]
  sampling: {max_answer_tokens: 48}
  max_game_tokens: 352
  per_device_train_batch_size: 8
  gradient_accumulation_steps: 2
  wandb: false
  stages:
    # Which traces teach? `scientist` is also the good start.
    - &from-nothing
      name: scientist
      kind: sft
      data: [{player: scientist, games: 16000}, {player: fallible, games: 2000}]
      flops: 3.0e+12
      learning_rate: 3e-3
      warmup_steps: 30
    - {<<: *from-nothing, name: bayes, data: [{player: bayes, games: 12000}]}

    # From a good start.
    - &sft
      name: good-sft
      kind: sft
      start: scientist
      data: [{player: scientist, games: 6000}, {player: fallible, games: 700}]
      learning_rate: 1e-3
    - <<: *sft
      name: good-dagger
      data: [{player: student, teacher: scientist, games: 1500}, {player: scientist, games: 4000}]
    - &grpo
      name: good-grpo
      kind: grpo
      start: scientist
      rewards: {win: 1}
      max_steps: 1000  # the budget ends it sooner
      num_generations: 8
      per_device_train_batch_size: 32
      gradient_accumulation_steps: 4
      learning_rate: 1e-4
      lr_scheduler_type: constant
      logging_steps: 2
      save_steps: 10

    # From a hasty start.
    - <<: *sft
      name: hasty
      data: [{player: hasty, games: 2600, wrong_submissions: imitate}]
      max_steps: 160
    - {<<: *sft, name: hasty-sft, start: hasty}
    - {<<: *grpo, name: hasty-win, start: hasty, learning_rate: 2e-4}
    - {<<: *grpo, name: hasty-stop, start: hasty, learning_rate: 2e-4, rewards: {stop: 1}}
    - {<<: *grpo, name: hasty-win-stop, start: hasty, learning_rate: 2e-4, rewards: {win: 1, stop: 1}}

    # Added after the primary result was known, to explain it. Both rewards afford about 35 steps.
    - {<<: *grpo, name: hasty-win-35-steps, start: hasty, learning_rate: 2e-4, max_steps: 35}
    - <<: *grpo
      name: hasty-win-dear-stop
      start: hasty
      learning_rate: 2e-4
      rewards: {win: 1, stop: {experiment_cost: 0.08}}

arms: [scientist, bayes, good-sft, good-dagger, good-grpo, hasty-sft, hasty-win, hasty-stop, hasty-win-stop,
       hasty-win-35-steps, hasty-win-dear-stop]
flops: 1.0e+12
primary: [hasty-win, hasty-win-stop]
exploratory:
  - [bayes, scientist]
  - [hasty-sft, hasty-win]
  - [hasty-sft, hasty-win-stop]
  - [hasty-win, hasty-stop]
  - [good-sft, good-grpo]
  - [good-sft, good-dagger]
  - [hasty-win-35-steps, hasty-win-stop]
  - [hasty-win-stop, hasty-win-dear-stop]
  - [hasty-win, hasty-win-dear-stop]
seeds: [1, 2, 3]
primary_seeds: [4, 5]
tiers: [T2, T3, T4]
games_per_class: 8
priors: [withheld-tuning, unseen-pairs, compositions]
classes_per_prior: 40
class_deviation: 0.15
seed_deviation: 0.03
