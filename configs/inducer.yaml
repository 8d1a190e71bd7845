# The inducer, from nothing, on two CPU cores. docs/inducer.md explains each part.
model: tiny
tiny:
  model_type: qwen3
  piece_tokens: true
  hidden_size: 128
  intermediate_size: 256
  num_hidden_layers: 6
  num_attention_heads: 4
  num_key_value_heads: 2
  initializer_range: 0.04
seed: 0
optimizer: muon
dialect: terse
prior: {benchmark: 0.5, open: 0.5}
tiers: {T1: 0.15, T2: 1, T3: 1.4, T4: 0.6, T5: 1.3, T6: 0.9}
held_out: 0.03
exclude: [withheld-fresh, compositions, literature]
sampling: {temperature: 0.8, max_answer_tokens: 20, guesses: 1024, guess_temperature: 1.6}
distil:
  games: {student: 512, random: 8, bayes: 24}
  variants: 4
  checks: 2
  compile: true
per_device_train_batch_size: 8
gradient_accumulation_steps: 3
weight_decay: 0.1
warmup_steps: 100
logging_steps: 100
save_steps: 500

stages:
  - name: sft
    max_steps: 9000
    learning_rate: 3e-3
    lr_scheduler_type: warmup_stable_decay
    lr_scheduler_kwargs: {num_decay_steps: 7500, decay_type: linear}

  - name: more-sft
    kind: sft
    start: sft
    max_steps: 6500
    learning_rate: 1.5e-3
    lr_scheduler_type: linear
